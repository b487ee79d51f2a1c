//! What gets passed on holds nobody's identity, and nothing that a browser or a spreadsheet would run.

use crate::lab::{Lab, QUICK};

const SECRET: &str = "Secret";

fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.to_ascii_lowercase().windows(text.len()).any(|part| part == text.to_lowercase().as_bytes())
}

/// The files in a folder that have one of the extensions.
fn files(lab: &Lab, folder: &str, extensions: &[&str]) -> Vec<String> {
    let names = lab.path(folder).read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let wanted = names.filter(|name| extensions.iter().any(|extension| name.ends_with(extension)));
    let paths: Vec<_> = wanted.map(|name| format!("{folder}/{name}")).collect();
    assert!(!paths.is_empty(), "{folder}");
    paths
}

#[test]
fn no_model_holds_a_patient_a_case_a_site_or_a_folder() {
    let lab = Lab::new();
    lab.cohort("Secret", &["ADC", "SCC"], 30);
    lab.scans("Secrets", &["ADC", "SCC"], 12);
    crate::classical::table(&lab, "Secreted", 40);
    for (sheet, options) in [
        ("Secret", "--set train.epochs=1 --set train.learners=1"),
        ("Secret", "--set head.kind=classical"),
        ("Secrets", "--recipe ct --encoder seeded --set train.epochs=1 --set train.learners=1"),
        ("Secreted", "--recipe ct-radiomics"),
    ] {
        let with_site = |(at, line): (usize, &str)| match at {
            0 => format!("{line},site\n"),
            _ => format!("{line},{SECRET} hospital {}\n", at % 3),
        };
        lab.write(
            "sheet.csv",
            lab.text(&format!("{sheet}.csv")).lines().enumerate().map(with_site).collect::<String>(),
        );
        lab.run(&format!("train sheet.csv {options} -o run --overwrite"));
        assert!(!holds(&lab.bytes("run/model.safetensors"), SECRET), "{options}");
    }
}

#[test]
fn a_model_file_cannot_confirm_an_id_but_its_folder_can() {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 30);
    lab.run(&format!("train own.csv -o first {QUICK}"));
    lab.cohort("more", &["ADC", "SCC"], 30);
    lab.run(&format!("train more.csv -o run --init first {QUICK}"));
    let register = lab.json("run/training-patients.json");
    let model = lab.bytes("run/model.safetensors");
    for register in [&register, &register["earlier"]] {
        let digests = register["patients"].as_array().unwrap();
        assert!(digests.len() == 30 && !digests.iter().any(|digest| holds(&model, digest.as_str().unwrap())));
    }

    lab.write("shared/model.safetensors", model);
    assert_eq!(lab.run("inspect shared --json").objects()[0]["training_patients"], 30);
    lab.bag("again.npy", 12, &[], 1);
    lab.write("patient.csv", "path,label,patient\nagain.npy,ADC,own-000\n");
    for model in ["run", "run/model.safetensors"] {
        lab.expect(2, &format!("evaluate {model} patient.csv -o test")).says(&["1 patient", "own-000"]);
    }
    lab.run("evaluate shared patient.csv -o test").says(&["not its training patients"]);
    assert!(lab.text("test/metrics.json").contains("not its training patients"));
    lab.write("file.csv", "path,label,patient\nown/001.0.npy,SCC,stranger\n");
    lab.expect(2, "evaluate shared file.csv -o test").says(&["1 file"]);
}

#[test]
fn no_result_holds_a_slides_description_or_its_folder() {
    let lab = Lab::new();
    let mut sheet = String::from("path,label,patient\n");
    for patient in 0..10 {
        let name = format!("{SECRET}/slides/{patient}.svs");
        lab.slide(&name, 512, [[200, 120, 180], [130, 110, 200]][patient % 2], |_, _| true);
        // The scanner's description is replaced by text of the same length, which keeps the file's offsets valid.
        let mut bytes = lab.bytes(&name);
        let at = bytes.windows(7).position(|part| part == b"Aperio ").unwrap() + 7;
        bytes[at..at + SECRET.len()].copy_from_slice(SECRET.as_bytes());
        lab.write(&name, bytes);
        sheet += &format!("{name},{},{patient}\n", ["ADC", "SCC"][patient % 2]);
    }
    lab.write(&format!("{SECRET}/slides/broken.svs"), "no slide");
    lab.write("sheet.csv", sheet + &format!("{SECRET}/slides/broken.svs,ADC,broken\n"));
    lab.expect(1, "train sheet.csv --encoder seeded --set train.epochs=1 --set train.learners=1 -o run");
    lab.run(&format!("diagnose run {SECRET}/slides/0.svs -o reports"));
    lab.run(&format!("embed {SECRET}/slides/0.svs --encoder seeded -o features"));
    for folder in ["run", "reports", "features"] {
        for file in files(&lab, folder, &[".html", ".json", ".geojson", ".csv", ".h5", ".safetensors"]) {
            assert!(!holds(&lab.bytes(&file), SECRET), "{file}");
        }
    }
    assert!(!lab.run(&format!("inspect {SECRET}/slides/0.svs")).results.contains(SECRET));
}

#[test]
fn no_cell_that_is_written_runs_as_a_formula_and_no_name_as_markup() {
    let lab = Lab::new();
    crate::classical::table(&lab, "cohort", 40);
    let hostile = |text: String| {
        let text = text.replace("cohort/", "=1+").replace(",ADC,", ",@<i>A,").replace(",SCC,", ",-2+3,");
        text.replace("female", "<i>f").replace("f3,", "<i>3,")
    };
    lab.edit("cohort.csv", hostile);
    lab.write("flat.toml", "[head]\nkind = \"classical\"\n[clinical]\nbaselines = [\"sex\"]\n");
    lab.run("train cohort.csv --recipe flat.toml -o run");
    lab.run("diagnose run cohort.csv -o reports");
    lab.run("score run/predictions.csv -o scores");
    for folder in ["run", "reports", "scores"] {
        for file in files(&lab, folder, &[".csv"]) {
            let cells: Vec<_> =
                lab.rows(&file).into_iter().flat_map(|row| row.into_iter().flat_map(<[_; 2]>::from)).collect();
            assert!(cells.iter().any(|cell| cell.starts_with("'=1+")), "{file}");
            assert!(!cells.iter().any(|cell| cell.starts_with(['=', '+', '-', '@'])), "{file}");
        }
        for file in files(&lab, folder, &[".html"]) {
            assert!(!lab.text(&file).contains("<i>A") && !lab.text(&file).contains("<i>f"), "{file}");
        }
    }
}
