//! A cohort of slides so small that whole jobs can be run again and again, and compared byte for byte.

use std::collections::BTreeMap;

use crate::lab::Lab;

impl Lab {
    /// Two folds by patient and two by site, of two ensemble members each.
    pub const HEADS: &str = "--encoder seeded --set split.folds=2 --set train.learners=2 --set train.epochs=3 \
                             --set head.projection=16";
    /// The same folds, of one network each.
    pub const NETWORKS: &str = "--recipe biopsy-scratch-cnn --encoder seeded --set encoder.input=64 \
                                --set tiles.size=256 --set tiles.mpp=0.5 --set split.folds=2 --set split.by_site=true \
                                --set train.epochs=3 --set train.batch=8";

    /// Writes `slides.csv`, and `slides/<number>.svs` of four tiles each.
    pub fn small_slides(&self, count: usize) {
        let mut sheet = String::from("path,label,patient,site\n");
        for number in 0..count {
            let (label, colour) = [("ADC", [190, 110, 170]), ("SCC", [220, 130, 150])][number % 2];
            self.slide(&format!("slides/{number}.svs"), 512, colour, |_, _| true);
            sheet += &format!("slides/{number}.svs,{label},patient-{number},site-{}\n", number / 2 % 2);
        }
        self.write("slides.csv", sheet);
    }

    /// Every file within a folder, hidden or not, by its path from there.
    pub fn contents(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let mut found = BTreeMap::new();
        for entry in self.path(folder).read_dir().into_iter().flatten().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            if entry.path().is_dir() {
                let within = self.contents(&format!("{folder}/{name}"));
                found.extend(within.into_iter().map(|(inner, bytes)| (format!("{name}/{inner}"), bytes)));
            } else {
                found.insert(name, std::fs::read(entry.path()).unwrap());
            }
        }
        found
    }
}
