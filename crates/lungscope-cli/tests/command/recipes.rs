//! Recipe files: `extends`, keys that do not apply, and the files that users have kept.

use crate::lab::{Lab, QUICK};
use crate::stored::stored;

#[test]
fn a_recipe_extends_a_built_in_one_or_a_file_beside_it() {
    let lab = Lab::new();
    lab.cohort("own", &["LUAD", "LUSC"], 20);
    lab.write("study/base.toml", "extends = \"biopsy\"\n[train]\nepochs = 2\nseed = 5\n");
    lab.write("study/pooled.toml", "extends = \"base.toml\"\nhead.kind = \"mean\"\ntrain.seed = 6\n");
    lab.run("train own.csv --recipe study/pooled.toml -o run");
    let saved = lab.text("run/recipe.toml");
    for line in ["name = \"pooled\"", "kind = \"mean\"", "epochs = 2", "seed = 6", "name = \"ADC\""] {
        assert!(saved.contains(line), "{line} is not in:\n{saved}");
    }
    // What is saved stands alone, and has only this head's keys.
    assert!(!saved.contains("extends") && !saved.contains("projection"), "{saved}");
}

#[test]
fn a_wrong_extends_names_its_file() {
    let lab = Lab::new();
    lab.write("circle.toml", "extends = \"circle.toml\"");
    lab.write("typo.toml", "extends = \"biopsie\"");
    lab.write("list.toml", "extends = [\"biopsy\", \"rose\"]");
    for (file, cause) in
        [("circle.toml", "extends itself"), ("typo.toml", "no recipe \"biopsie\""), ("list.toml", "one recipe")]
    {
        lab.expect(2, &format!("train own.csv --recipe {file} -o run")).says(&[file, cause]);
    }
}

#[test]
fn another_heads_key_is_refused_in_set_and_noted_in_a_file() {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 20);
    lab.expect(2, "train own.csv -o run --set head.trees=9").says(&["--set head.trees=9", "head.kind=classical"]);
    lab.expect(2, "train own.csv -o run --set outlines.min_inside=0.5")
        .says(&["outlines.min_inside", "does not apply"]);
    assert!(!lab.path("run").exists());
    lab.write("study.toml", "extends = \"biopsy\"\nhead.trees = 9\n");
    lab.run(&format!("train own.csv -o run --recipe study.toml {QUICK}")).says(&["does not use", "head.trees"]);
}

#[test]
fn recipes_that_have_every_heads_keys_still_run() {
    let lab = Lab::new();
    lab.scans("cohort", &["ADC", "SCC"], 20);
    for (name, kind) in [
        ("ct-printed", "linear"),
        ("ct-saved", "linear"),
        ("ct-vgg16-saved", "tile"),
        ("ct-radiomics-saved", "classical"),
    ] {
        lab.write("recipe.toml", stored(&format!("recipes/{name}.toml")));
        lab.run(&format!("train cohort.csv --recipe recipe.toml --encoder seeded -o {name}"));
        assert!(lab.text(&format!("{name}/recipe.toml")).contains(&format!("kind = \"{kind}\"")), "{name}");
    }
    lab.cohort("own", &["ADC", "SCC"], 20);
    lab.write("recipe.toml", stored("recipes/biopsy-saved.toml"));
    lab.run("train own.csv --recipe recipe.toml -o biopsy");
}
