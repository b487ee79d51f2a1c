//! Threads, blocks and previews.

use std::collections::{BTreeMap, HashSet};
use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Barrier, Mutex};

use lungscope_slide::{SlideError, TilePlan, Tiling, TissueMode};
use rayon::prelude::*;

use crate::support::*;

fn pool(threads: usize) -> rayon::ThreadPool {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

#[test]
fn every_way_of_reading_gives_the_same_tiles() {
    let file = Directory::jpeg(1500, 900, section).describe("Aperio|MPP = 0.25").save();
    let slide = file.open();
    for output_size in [40, 36, 64] {
        let tiling = Tiling { size: 40, output_size, ..tiling(TissueMode::All) };
        let Read { plan, tiles, .. } = pool(1).install(|| file.read(&tiling).unwrap());
        assert!(plan.candidates().iter().enumerate().all(|(index, tile)| tile.index == index));
        assert_eq!(tiles.len(), 18 * 11);
        pool(5).install(|| (0..3).into_par_iter().for_each(|_| assert!(file.read(&tiling).unwrap().tiles == tiles)));

        let mut reader = plan.reader(&slide);
        let mut backwards = BTreeMap::new();
        for block in plan.blocks().iter().rev() {
            let keep = |tile: lungscope_slide::Tile, pixels: Result<&[u8], _>| {
                assert!(backwards.insert((tile.x, tile.y), pixels.unwrap().to_vec()).is_none());
                Ok::<_, SlideError>(())
            };
            reader.read_block(block, keep).unwrap();
        }
        assert!(backwards == tiles);
        assert!(
            tiles.iter().step_by(7).all(|(&(x, y), tile)| slide.read_tile(&tiling, x, y).unwrap().as_raw() == tile)
        );
    }
}

#[test]
fn a_few_neighbouring_tiles_occupy_every_thread() {
    let slide = Directory::raw(512, 512, 256, section).save().open();
    let plan = TilePlan::new(&slide, &tiling(TissueMode::Section)).unwrap();
    let all_four = Barrier::new(4);
    let threads = Mutex::new(HashSet::new());
    let meet = |_, _: Result<&[u8], _>| {
        all_four.wait();
        threads.lock().unwrap().insert(std::thread::current().id());
        Ok::<_, SlideError>(())
    };
    pool(4).install(|| plan.read_tiles(&slide, meet)).unwrap();
    assert_eq!(threads.into_inner().unwrap().len(), 4);
}

#[test]
fn the_visitors_error_stops_the_reading() {
    let slide = Directory::raw(1024, 512, 256, section).save().open();
    let plan = TilePlan::new(&slide, &tiling(TissueMode::Section)).unwrap();
    let calls = AtomicUsize::new(0);
    let fail = |_, _: Result<&[u8], _>| -> Result<(), Box<dyn Error + Send + Sync>> {
        calls.fetch_add(1, Ordering::Relaxed);
        Err("the disk is full".into())
    };
    assert_eq!(pool(2).install(|| plan.read_tiles(&slide, fail)).unwrap_err().to_string(), "the disk is full");
    assert!(calls.into_inner() <= 2);
}

#[test]
fn the_preview_marks_each_tile_where_it_lies() {
    let paint = |x, y| [section(x, y), GLASS, [0; 3]][x as usize / 256];
    let file = Directory::raw(768, 256, 256, paint).save();
    let preview = file.read(&tiling(TissueMode::Section)).unwrap().counts.preview(&file.open()).unwrap();
    let marked = |x, y| preview.get_pixel(x, y).0 != paint(x, y);
    assert!(marked(255, 100) && !marked(254, 100), "kept tiles are outlined");
    assert!(!marked(256, 100) && !marked(511, 100), "glass is left alone");
    assert!(marked(512, 100) && marked(640, 100), "dropped tiles are tinted");
    assert!(
        preview.enumerate_pixels().any(|(x, _, pixel)| x > 768 && pixel.0.iter().all(|&value| value < 90)),
        "legend"
    );
}
