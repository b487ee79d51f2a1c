//! Near-duplicate images under different patient ids.

use std::collections::HashMap;

use lungscope_slide::{MicronsPerPixel, SVS_TILE_SIDE, write_svs};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;

use crate::lab::Lab;

const PICTURES: usize = 12;
const TRAINING: &str = "--encoder seeded --set head.kind=mean --set split.folds=3";

/// How a copy differs from its picture.
#[derive(Clone, Copy)]
struct Change {
    degrees: f32,
    /// Across and down. A negative one flips.
    zoom: [f32; 2],
    brightness: f32,
    /// In pixels, over the same field of view.
    side: u32,
}

const UNCHANGED: Change = Change { degrees: 0.0, zoom: [1.0, 1.0], brightness: 0.0, side: 256 };
const CHANGES: [Change; 4] = [
    Change { degrees: 90.0, ..UNCHANGED },
    Change { zoom: [-1.0, 1.0], brightness: -25.0, ..UNCHANGED },
    Change { degrees: 17.0, zoom: [1.3, 1.3], ..UNCHANGED },
    Change { degrees: -155.0, zoom: [1.7, -1.25], brightness: 15.0, ..UNCHANGED },
];

impl Lab {
    /// Writes `<name>.svs`: the random texture that has this `number`, after a `change`.
    fn picture(&self, name: &str, number: usize, change: Change) {
        const GRID: usize = 64;
        let mut random = Pcg32::seed_from_u64(number as u64);
        let noise: Vec<f32> = (0..GRID * GRID).map(|_| random.random()).collect();
        let smooth_noise = |position: [f32; 2], spacing: f32| {
            let [x, y] = position.map(|value| value / spacing + 4.0 * GRID as f32);
            let at = |right: usize, down: usize| noise[(y as usize + down) % GRID * GRID + (x as usize + right) % GRID];
            let along = |down| at(0, down) + x.fract() * (at(1, down) - at(0, down));
            along(0) + y.fract() * (along(1) - along(0))
        };
        let (sine, cosine) = change.degrees.to_radians().sin_cos();
        let centred = |pixel: u32| 256.0 * ((pixel as f32 + 0.5) / change.side as f32 - 0.5);
        let paint = |left: u32, top: u32, rgb: &mut [u8]| {
            // Without grain, a large picture would be dropped as out of focus.
            let mut grain = Pcg32::seed_from_u64(u64::from(change.side + 7 * left + top) << 8 | number as u64);
            for (index, pixel) in (0..).zip(rgb.chunks_mut(3)) {
                let x = centred(left + index % SVS_TILE_SIDE) / change.zoom[0];
                let y = centred(top + index / SVS_TILE_SIDE) / change.zoom[1];
                let position = [cosine * x - sine * y, sine * x + cosine * y];
                let shade: f32 = [3.0, 8.0, 20.0].map(|spacing| 45.0 * smooth_noise(position, spacing)).iter().sum();
                let shade = shade + grain.random_range(-15.0..15.0);
                pixel.copy_from_slice(&[230.0, 160.0, 210.0].map(|colour| (colour + change.brightness - shade) as u8));
            }
        };
        write_svs(&self.path(&format!("{name}.svs")), change.side, change.side, MicronsPerPixel(0.5), paint).unwrap();
    }

    /// Writes `sheet.csv`, in which each image is a patient: `p<number>`, and `p<number>-<copy>` for these `copies`.
    fn pictures(&self, copies: impl IntoIterator<Item = (usize, Change)>) {
        let originals = (0..PICTURES).map(|number| (format!("p{number}"), number, UNCHANGED));
        let copies = (0..).zip(copies).map(|(copy, (number, change))| (format!("p{number}-{copy}"), number, change));
        let mut sheet = String::from("path,label,patient\n");
        for (name, number, change) in originals.chain(copies) {
            self.picture(&name, number, change);
            sheet += &format!("{name}.svs,{},{name}\n", ["ADC", "SCC"][number % 2]);
        }
        self.write("sheet.csv", sheet);
    }

    #[track_caller]
    fn assert_copies_share_a_fold(&self, run: &str) {
        let mut folds = HashMap::new();
        for row in self.rows(&format!("{run}/splits.csv")) {
            let picture = row["case"].split('-').next().unwrap().to_owned();
            assert_eq!(*folds.entry(picture).or_insert(row["fold"].clone()), row["fold"], "{row:?}");
        }
        assert_eq!(folds.len(), PICTURES);
    }
}

#[test]
fn rotated_flipped_zoomed_and_stretched_copies_stay_in_one_fold() {
    let lab = Lab::new();
    lab.pictures((0..8).map(|number| (number, CHANGES[number % 4])));
    let note = "16 images under different patient ids are near-duplicates of 8 pictures";
    lab.run(&format!("train sheet.csv -o run {TRAINING}")).says(&[note, "p0-0 with p0, p1-1 with p1"]);
    assert!(lab.text("run/report.html").contains(note));
    lab.assert_copies_share_a_fold("run");

    // Copies count as one patient in the metrics, but keep their own ids.
    lab.run("score run/predictions.csv -o scored");
    for folder in ["run", "scored"] {
        assert_eq!(lab.json(&format!("{folder}/metrics.json"))["patients"], PICTURES, "{folder}");
    }
    assert!(lab.rows("run/predictions.csv").iter().any(|row| row["patient"] == "p0-0"));
}

#[test]
fn many_close_copies_do_not_hide_the_more_distant_ones() {
    let lab = Lab::new();
    let shaded = |copy: u8, change| (0, Change { brightness: f32::from(copy) - 20.0, ..change });
    lab.pictures((0..12).flat_map(|copy| [shaded(copy, UNCHANGED), shaded(copy, CHANGES[3])]));
    lab.run(&format!("train sheet.csv -o run {TRAINING}")).says(&["25 images under", "near-duplicates of 1 picture."]);
}

#[test]
fn large_copies_are_found_too() {
    let lab = Lab::new();
    lab.pictures([]);
    lab.picture("p0", 0, Change { side: 1024, ..UNCHANGED });
    lab.picture("p2", 0, Change { side: 1280, ..CHANGES[2] });
    lab.run(&format!("train sheet.csv -o run {TRAINING}")).says(&["2 images under", "p2 with p0."]);
}

#[test]
fn different_tissue_with_the_same_outline_and_colour_is_no_duplicate() {
    let lab = Lab::new();
    let mut sheet = String::from("path,label,patient\n");
    for number in 0..6 {
        lab.slide(&format!("{number}.svs"), 2048, [190, 110, 170], |x, y| (x / 256 + y / 512) % 3 == 0);
        sheet += &format!("{number}.svs,{},{number}\n", ["ADC", "SCC"][number % 2]);
    }
    lab.write("sheet.csv", sheet);
    let outcome = lab.run(&format!("train sheet.csv -o run {TRAINING}"));
    assert!(!outcome.messages.contains("are near-duplicates"), "{}", outcome.messages);
}

#[test]
fn a_given_split_that_parts_copies_is_refused_and_a_new_copy_joins_its_original() {
    let lab = Lab::new();
    lab.pictures((0..4).map(|number| (number, CHANGES[number])));
    let sheet = lab.text("sheet.csv");
    let rows: Vec<_> = sheet.lines().skip(1).collect();
    let with_split = |(number, row): (usize, &&str)| format!("{row},{}\n", if number < 10 { "train" } else { "test" });
    let split: String = rows.iter().enumerate().map(with_split).collect();
    lab.write("split.csv", format!("path,label,patient,split\n{split}"));
    let refusal = "rows 2, 14: patients p0, p0-0 have near-duplicate images, and are in both";
    lab.expect(2, &format!("train split.csv -o refused {TRAINING}")).says(&[refusal]);

    lab.write("originals.csv", format!("path,label,patient\n{}\n", rows[..PICTURES].join("\n")));
    lab.run(&format!("train originals.csv -o first {TRAINING}"));
    lab.run(&format!("train sheet.csv -o second --splits first {TRAINING}"));
    lab.assert_copies_share_a_fold("second");

    let splits = lab.rows("first/splits.csv");
    let other_fold = &splits.iter().find(|row| row["fold"] != splits[0]["fold"]).unwrap()["fold"];
    lab.edit("first/splits.csv", |text| format!("{text}p0-0,p0-0,,{other_fold}\n"));
    lab.expect(2, &format!("train sheet.csv -o refused --splits first {TRAINING}")).says(&[refusal]);
}
