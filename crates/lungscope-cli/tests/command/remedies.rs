//! Doing what a message says makes the command succeed.

use crate::lab::{Lab, QUICK};
use crate::networks::{annotation_xml, region};
use crate::patterns;

/// What a user does to a command after reading its message.
enum Remedy<'a> {
    /// Adds these options, which the message gives word for word.
    Add(&'a str),
    /// Adds the second, where the message names the first and the value is the user's to choose.
    Choose(&'a str, &'a str),
    /// Leaves out the second, where the message says the first.
    LeaveOut(&'a str, &'a str),
    /// Runs the second in its place, where the message says the first.
    Run(&'a str, &'a str),
}
use Remedy::{Add, Choose, LeaveOut, Run};

/// Each command must fail with its remedy in the message, and succeed with it. `NEW` stands for a folder of its own.
fn check(lab: &Lab, rows: &[(&str, Remedy)]) {
    let failures = rows.iter().enumerate().filter_map(|(number, (command, remedy))| {
        let (advice, mended) = match *remedy {
            Add(options) => (options, format!("{command} {options}")),
            Choose(advice, options) => (advice, format!("{command} {options}")),
            LeaveOut(advice, options) => (advice, command.replace(options, "")),
            Run(advice, other) => (advice, other.into()),
        };
        let run = |command: &str| {
            let output = lab.command(&command.replace("NEW", &format!("new-{number}"))).output().unwrap();
            (output.status.success(), String::from_utf8(output.stderr).unwrap())
        };
        let (succeeded, message) = run(command);
        if succeeded || !message.contains(advice) {
            return Some(format!("`{command}` should fail with \"{advice}\":\n{message}"));
        }
        let (succeeded, message) = run(&mended);
        (!succeeded).then(|| format!("`{mended}` still fails:\n{message}"))
    });
    let failures = Vec::from_iter(failures);
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn for_sheets_splits_and_folders() {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 20);
    lab.cohort("few", &["ADC", "SCC"], 4);
    lab.cohort("other", &["ADC", "SCC"], 12);
    lab.cohort("rare", &["SCLC", "LCNEC"], 2);
    lab.write("three.csv", lab.text("own.csv") + &lab.text("rare.csv"));
    lab.cohort("more", &["ADC", "SCC", "SCLC"], 15);
    lab.write("unnamed.csv", lab.text("own.csv").replace(",patient", ",note"));
    lab.write(
        "tcga.csv",
        lab.text("own.csv").replace(",patient", ",note").replace("own/000.", "TCGA-05-4244-01Z-00-DX"),
    );
    (0..2).for_each(|slide| lab.bag(&format!("TCGA-05-4244-01Z-00-DX{slide}.npy"), 12, &[], slide));
    lab.write("age.csv", String::from_iter((0..20).map(|at| format!("own-{at:03},{}\n", 50 + at))));
    lab.edit("age.csv", |rows| format!("patient,years\n{rows}"));
    lab.write("scores.csv", "label,prediction,reader_A\nADC,ADC,adenocarcinoma\nSCC,SCC,SCC\n");
    let train = |rest: &str| format!("train {rest} {QUICK}");
    for job in
        [train("own.csv -o run"), train("own.csv -o twin --set train.seed=5"), "evaluate run other.csv -o test".into()]
    {
        lab.run(&job);
    }
    check(
        &lab,
        &[
            (&train("own.csv -o run"), Add("--overwrite")),
            (&train("own.csv -o test"), Add("--overwrite")),
            (&train("unnamed.csv -o NEW"), Add("--one-patient-per-row")),
            (
                &train("tcga.csv -o NEW --one-patient-per-row"),
                Run("`lungscope sheet`", "sheet . --table tcga.csv -o found.csv"),
            ),
            (&train("three.csv -o NEW --set classes.drop=SCLC"), Add("--set \"classes.drop=SCLC,LCNEC\"")),
            (
                &train("few.csv -o NEW --set split.folds=1 --set split.test=0.05"),
                Choose("raise split.test", "--set split.test=0.5"),
            ),
            (&train("other.csv -o NEW --splits run"), LeaveOut("leave out --splits", "--splits run")),
            (
                &train("own.csv -o NEW --clinical age.csv"),
                Choose("Set clinical.columns", "--set clinical.columns=years"),
            ),
            (&train("own.csv -o NEW --clinical age.csv"), LeaveOut("leave out --clinical", "--clinical age.csv")),
            (
                &train("more.csv -o NEW --set classes.merge=ADC"),
                Run("name the label above", &train("more.csv -o NEW --set classes.merge=NSCLC")),
            ),
            (
                "train own.csv -o NEW --init run --set train.epochs=1",
                Choose("head.projection=32 and head.attention=", "--set head.projection=32"),
            ),
            ("compare run twin -o NEW", Run("again with --splits", &train("own.csv -o twin --overwrite --splits run"))),
            ("score scores.csv -o NEW", Choose("--recipe", "--recipe biopsy")),
            ("sheet own --table own.csv -o own.csv", Run("another name", "sheet own --table own.csv -o NEW.csv")),
            ("sheet own --table own.csv -o found.csv", Add("--overwrite")),
            ("sheet own -o NEW.csv", Choose("--table", "--table own.csv")),
            ("diagnose run other/000.0.npy --encoder seeded", LeaveOut("Leave out --encoder", "--encoder seeded")),
            ("diagnose run other/000.0.npy --marker CEA=1", LeaveOut("Leave the option out", "--marker CEA=1")),
        ],
    );
    lab.run("compare run twin -o compared");
    lab.run(&train("found.csv -o found --one-patient-per-row"));
}

#[test]
fn for_slides_and_encoders() {
    let lab = Lab::new();
    lab.small_slides(12);
    lab.slide("other/0.svs", 512, [190, 110, 170], |_, _| true);
    lab.run(&format!("train slides.csv -o run {}", Lab::HEADS));
    lab.run(&format!("train slides.csv -o networks {}", Lab::NETWORKS));
    lab.run("train slides.csv -o classical --encoder seeded --set split.folds=2 --set head.kind=classical");
    lab.run("tile slides/0.svs -o coarse --set tiles.mpp=1");
    lab.run("embed slides/0.svs -o features --encoder seeded");
    // The same features in a file that says nothing of how they were made.
    let features = hdf5_pure::File::open(lab.path("features/0.h5")).unwrap().dataset("features").unwrap();
    let mut bare = hdf5_pure::FileBuilder::new();
    bare.create_dataset("features").with_f32_data(&features.read_f32().unwrap()).with_shape(&features.shape().unwrap());
    bare.write(lab.path("bare.h5")).unwrap();
    lab.write("mixed.csv", lab.text("slides.csv").replace("slides/0.svs", "bare.h5"));
    let embed = |rest: &str| format!("embed slides/0.svs -o NEW {rest}");
    let networks = Lab::NETWORKS.replace("--encoder seeded", "");
    check(
        &lab,
        &[
            (&format!("train mixed.csv -o NEW {}", Lab::HEADS), Add("--set encoder.made_stored_features=true")),
            (&format!("train slides.csv -o NEW --init networks {networks}"), Add("--encoder tiny")),
            (
                &format!("train slides.csv -o NEW --init networks {}", Lab::HEADS),
                Run("head.kind is tile", &format!("train slides.csv -o NEW --init networks {}", Lab::NETWORKS)),
            ),
            (&embed("--encoder resnet18"), Add("--set encoder.pretrained=false")),
            (&embed("--encoder seeded --coords coarse"), Add("--set tiles.mpp=1.00")),
            (&embed("--encoder seeded --set encoder.side=64"), LeaveOut("Leave them out", "--set encoder.side=64")),
            (
                &embed("--encoder seeded --device cpu --precision f16"),
                LeaveOut("leave out --precision", "--precision f16"),
            ),
            (
                "embed other/0.svs -o features --encoder seeded",
                Run("embed both in one command", "embed other/0.svs slides/0.svs -o features --encoder seeded"),
            ),
            ("tile other/0.svs -o coarse", Run("tile both in one command", "tile other/0.svs slides/0.svs -o coarse")),
            ("diagnose classical other/0.svs --budget 60s", LeaveOut("Leave out --budget", "--budget 60s")),
            ("diagnose run other/0.svs --layer layer4", LeaveOut("Leave it out", "--layer layer4")),
        ],
    );
}

#[test]
fn for_annotations_and_growth_patterns() {
    let lab = patterns::cohort();
    let quick = format!("--recipe patterns {} --set train.learners=1", patterns::SMALL);
    let train = |sheet: &str| format!("train {sheet} -o NEW {quick}");
    lab.run(&format!("train own.csv -o patterns {quick}"));
    lab.run(&format!("train weak.csv -o subtypes {} {QUICK}", patterns::SMALL));
    lab.run(&format!("train weak.csv -o squamous {} {QUICK} --set classes.drop=ADC", patterns::SMALL));
    // Copies of the cohort whose annotations each have one more region.
    for (name, left, right) in [("necrosis", 768, 1024), ("papillary", 1000, 1024)] {
        let mut sheet = String::from("path,patient,annotations\n");
        for slide in 0..24 {
            let xml =
                lab.text(&format!("{slide}.xml")).replace("</Regions>", &(region(name, left, right) + "</Regions>"));
            lab.write(&format!("{name}/{slide}.xml"), xml);
            sheet += &format!("{slide}.svs,p{slide},{name}/{slide}.xml\n");
        }
        lab.write(&format!("{name}.csv"), sheet);
    }
    lab.write("bare.csv", lab.text("own.csv").replace("patient", "patient,label") + "other0.svs,q,solid\n");
    lab.write("one.xml", annotation_xml(&[region("solid", 0, 512)]));
    check(
        &lab,
        &[
            (
                &train("necrosis.csv --set outlines.ignore=ink"),
                Choose("outlines.ignore", "--set outlines.ignore=necrosis"),
            ),
            (&train("papillary.csv"), Add("--set \"classes.drop=papillary\"")),
            (&train("bare.csv"), Add("--set outlines.inherit=true")),
            ("tile 0.svs 1.svs -o NEW --annotations one.xml", LeaveOut("is for one slide", "1.svs")),
            ("diagnose subtypes 0.svs --then patterns --budget 60s", LeaveOut("Leave out --budget", "--budget 60s")),
            ("diagnose squamous 0.svs --then patterns", LeaveOut("Leave out --then", "--then patterns")),
            (
                "diagnose patterns 0.svs --then subtypes",
                Run("a subtype model first", "diagnose subtypes 0.svs --then patterns"),
            ),
        ],
    );
}

#[test]
fn for_scans() {
    let lab = Lab::new();
    lab.scans("own", &["ADC", "SCC"], 10);
    lab.write("air.csv", lab.text("own.csv").replacen("20,6,-30", "-20,-20,-30", 1));
    check(
        &lab,
        &[
            (
                "tile own/000.nii.gz -o NEW --seed-point 20,6,-30 --recipe biopsy",
                Run("--recipe ct", "tile own/000.nii.gz -o NEW --seed-point 20,6,-30 --recipe ct"),
            ),
            ("tile own/000.nii.gz -o NEW --recipe ct", Choose("--seed-point X,Y,Z", "--seed-point 20,6,-30")),
            (
                "train air.csv -o NEW --recipe ct --encoder seeded --set train.epochs=2",
                Add("--set tiles.ct.refuse_air=false"),
            ),
        ],
    );
}
