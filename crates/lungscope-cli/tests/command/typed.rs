//! Sheets as people and their programs save them.

use crate::lab::{Lab, QUICK};

#[test]
fn a_sheet_from_a_german_excel_gives_the_clean_ones_model() {
    let lab = Lab::new();
    lab.cohort("Zürich", &["ADC", "SCC"], 10);
    lab.run(&format!("train Zürich.csv -o clean {QUICK}"));
    let rows = lab.text("Zürich.csv").replace(',', " ;").replace('/', "\\").replace('\n', ";0,5\r\n");
    let typed = format!("Kohorte 2024;;;\r\n;;;\r\n{};;;\r\n", rows.replacen("0,5", "µm/px", 1));
    lab.write("typed.csv", Vec::from_iter(typed.chars().map(|letter| letter as u8)));
    lab.run(&format!("train typed.csv -o typed {QUICK}"));
    assert!(
        ["predictions.csv", "model.safetensors"]
            .iter()
            .all(|name| { lab.bytes(&format!("typed/{name}")) == lab.bytes(&format!("clean/{name}")) })
    );
}

#[test]
fn one_patient_in_two_spellings_cannot_cross_a_split() {
    let lab = Lab::new();
    // The folder's accent is stored apart, as macOS does, and the sheet's is not.
    for case in 0..4 {
        lab.bag(&format!("e\u{301}/{case}.npy"), 12, &[], case);
    }
    let rows = "é/0,ADC,7,train\né/1,ADC,7.0,test\né/2,SCC,Müller,train\né/3,SCC,Mu\u{308}ller,test\n";
    lab.write("a.csv", format!("path,label,patient,split\n{rows}"));
    let outcome = lab.expect(2, "train a.csv -o run");
    assert!(!outcome.says(&["rows 2, 3: patient", "rows 4, 5: patient"]).messages.contains("missing"));
}

#[test]
fn a_point_that_may_mark_thousands_is_refused_where_the_table_has_decimal_commas() {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 10);
    let train = format!("train own.csv -o run --overwrite --recipe rose --clinical serum.csv {QUICK}");
    for table in
        ["patient\tCEA\tNSE\nown-000\t1.250\t8,5\nown-001\t12\t3\n", "patient;CEA\nown-000;<1.250\nown-001;12\n"]
    {
        lab.write("serum.csv", table);
        lab.expect(2, &train).says(&["row 2, column \"CEA\": \"1.250\" may be 1250 or 1.25"]);
    }
    for table in ["patient;CEA;NSE\nown-000;1.250;8.5\n", "patient,CEA,note\nown-000,1.250,\"Smith, J\"\n"] {
        lab.write("serum.csv", table);
        lab.run(&train);
        assert!(lab.text("run/sources.jsonl").contains("\"markers\":[1.25,"));
    }
}
