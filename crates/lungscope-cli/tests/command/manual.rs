//! Every command that the README and the docs show, run on the demo's cohort.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use crate::lab::{Lab, metric};

/// The `lungscope` lines in the page's shell blocks.
fn commands(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap().replace("\\\n", " ");
    let lines = text.split("```sh").skip(1).flat_map(|block| block.split("```").next().unwrap().lines());
    lines.filter_map(|line| line.strip_prefix("lungscope ")).map(String::from).collect()
}

/// It prints its address or, if it was built without npm, what to install.
fn starts_serving(lab: &Lab, arguments: &str) {
    let mut server = lab.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let address = BufReader::new(server.stdout.take().unwrap()).lines().next().transpose().unwrap().unwrap_or_default();
    server.kill().unwrap();
    let messages = String::from_utf8(server.wait_with_output().unwrap().stderr).unwrap();
    assert!(address.starts_with("http://127.0.0.1:") || messages.contains("Install Node.js"), "{messages}");
}

#[test]
fn the_demo_learns_and_every_command_in_the_manual_runs() {
    let lab = Lab::new();
    let demo = lab.run("demo");
    let reports: Vec<_> = demo.results.lines().filter_map(|line| line.trim().strip_prefix("Report: ")).collect();
    assert!(reports.len() == 3 && reports.iter().all(|report| lab.text(report).contains("trained on synthetic data")));
    assert!(metric(&lab.json("lungscope-demo/evaluation/metrics.json"), "accuracy") > 0.9);

    for (name, part) in [("cohort.csv", "train"), ("external.csv", "test")] {
        let sheet = lab.text(&format!("lungscope-demo/synthetic-{part}.csv"));
        lab.write(name, sheet.replace("slides/", "lungscope-demo/slides/"));
    }
    for name in ["slide.svs", "slides/one.svs"] {
        lab.write(name, lab.bytes("lungscope-demo/slides/synthetic-113.svs"));
    }
    let serum = (0..100).map(|patient| format!("synthetic-{patient:03},{},{}\n", 1 + patient % 7, 9 + patient % 5));
    lab.write("serum.csv", serum.fold("patient,CEA,NSE\n".to_owned(), |table, row| table + &row));

    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut pages: Vec<_> = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.sort();
    pages.insert(0, root.join("README.md"));
    let mut seen = vec!["demo".to_owned()];
    for command in pages.iter().flat_map(|page| commands(page)) {
        if seen.contains(&command) {
            continue;
        }
        let (arguments, saved) = command.split_once(" > ").unwrap_or((&command, "printed"));
        // These tests have no network for the real encoder.
        let offline = match arguments.split(' ').next() {
            Some("train") => {
                "--encoder seeded --set encoder.input=64 --set train.epochs=1 --set head.layer=block3 --overwrite"
            }
            Some("embed") => "--encoder seeded",
            _ => "",
        };
        if arguments.starts_with("serve") {
            starts_serving(&lab, arguments)
        } else {
            lab.write(saved, lab.run(&format!("{arguments} {offline}")).results)
        }
        seen.push(command);
    }
    assert!(seen.len() > 10, "{seen:?}");
}
