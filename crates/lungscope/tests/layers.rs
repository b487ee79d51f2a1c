//! The crate's top-level modules are layers, and each refers only to those before it. So there is no import cycle.

use std::fs;
use std::path::Path;

use regex_lite::Regex;
use walkdir::WalkDir;

/// Every top-level module, lowest first. `damage` holds only tests.
const LAYERS: [&str; 15] = [
    "base", "cluster", "phantom", "recipe", "input", "cohort", "encoder", "features", "arrays", "heads", "validate",
    "model", "results", "jobs", "damage",
];

#[test]
fn each_module_refers_only_to_those_before_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut problems = Vec::new();
    let mut files = 0;
    for entry in WalkDir::new(&root).sort_by_file_name() {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "rs") && path != root.join("lib.rs") {
            let file = path.strip_prefix(&root).unwrap().to_str().unwrap().replace('\\', "/");
            problems.extend(violations(&file, &fs::read_to_string(&path).unwrap()));
            files += 1;
        }
    }
    assert!(files >= LAYERS.len(), "only {files} source files were found");
    assert!(problems.is_empty(), "the order is {}\n{}", LAYERS.join(", "), problems.join("\n"));
}

#[test]
fn every_way_to_reach_a_later_layer_is_caught() {
    let later = "src/input/scans/seed.rs:2: `input` refers to `jobs`, which is a later layer";
    for code in [
        "use crate::jobs::Train;",
        "use crate::jobs;",
        "fn run() { crate::jobs::run() }",
        "use crate::{base::{error, files}, jobs::{self, Train}};",
        "use crate::{base, {jobs}};",
        "use super::super::super::jobs::Train;",
        "use super::super::super::{base, jobs};",
        "mod tests { use super::super::super::super::jobs; }",
        "mod tests {} use super::super::super::jobs;",
        "const QUOTE: char = '\"'; use crate::jobs; const TEXT: &str = \"\";",
    ] {
        assert_eq!(violations("input/scans/seed.rs", &format!("//! A comment.\n{code}")), [later], "{code}");
    }
    assert_eq!(violations("input/mod.rs", "use super::jobs;").len(), 1);
    assert_eq!(violations("arrays.rs", "use super::jobs;").len(), 1);
}

#[test]
fn a_re_export_of_the_crate_root_is_caught() {
    for (code, name) in
        [("use crate::Train;", "Train"), ("use crate::{base, inspect};", "inspect"), ("use super::*;", "*")]
    {
        let expected = format!("src/arrays.rs:1: `crate::{name}` hides its layer. Use the full module path");
        assert_eq!(violations("arrays.rs", code), [expected]);
    }
}

#[test]
fn a_module_that_is_not_in_the_order_is_caught() {
    assert_eq!(violations("extras/mod.rs", ""), ["src/extras/mod.rs:1: `extras` is not in LAYERS. Give it a place"]);
}

#[test]
fn earlier_layers_comments_and_strings_are_allowed() {
    let code = r##"
        //! See [`crate::jobs`].
        use crate::{base::jobs, input::slide};
        use super::super::jobs;
        /* crate::jobs */
        pub(crate) const TEXTS: [&str; 2] = ["\" crate::jobs", r#"" crate::jobs"#];
        mod tests { use super::super::super::jobs; }
    "##;
    assert_eq!(violations("input/scans/seed.rs", code), [""; 0]);
}

/// What is wrong with the `code` of one `file`, whose path starts at `src`.
fn violations(file: &str, code: &str) -> Vec<String> {
    let module_path: Vec<_> = file.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect();
    let layer = module_path[0];
    let rank = |name: &str| LAYERS.iter().position(|layer| *layer == name);
    let Some(layer_rank) = rank(layer) else {
        return vec![format!("src/{file}:1: `{layer}` is not in LAYERS. Give it a place")];
    };
    let mut problems = Vec::new();
    for Token { text: name, offset } in names_in_crate_root(&tokens(code), module_path.len()) {
        let problem = match rank(name) {
            Some(rank) if rank <= layer_rank => continue,
            Some(_) => format!("`{layer}` refers to `{name}`, which is a later layer"),
            None => format!("`crate::{name}` hides its layer. Use the full module path"),
        };
        let line = 1 + code[..offset].matches('\n').count();
        problems.push(format!("src/{file}:{line}: {problem}"));
    }
    problems
}

#[derive(Clone, Copy)]
struct Token<'a> {
    text: &'a str,
    offset: usize,
}

/// Words and punctuation. A comment, a string or a character is one token, so that nothing within it is taken for code.
fn tokens(code: &str) -> Vec<Token<'_>> {
    let comment = r"//[^\n]*|/\*.*?\*/";
    let string = r##"b?r#".*?"#|b?r"[^"]*"|"(?:\\.|[^"\\])*""##;
    let character = r"'(?:\\.[^']*|[^'\\])'";
    let token = Regex::new(&format!(r"(?s){comment}|{string}|{character}|::|\w+|\S")).unwrap();
    token.find_iter(code).map(|found| Token { text: found.as_str(), offset: found.start() }).collect()
}

/// The names that a file looks up in the crate's root, by `crate::` or by enough `super::` to climb there from its
/// `depth` below the root.
fn names_in_crate_root<'a>(tokens: &[Token<'a>], depth: usize) -> Vec<Token<'a>> {
    let texts: Vec<_> = tokens.iter().map(|token| token.text).collect();
    let mut names = Vec::new();
    // For each brace that is open, whether it began an inline module.
    let mut braces = Vec::new();
    for index in 0..texts.len() {
        match texts[index..] {
            ["{", ..] => braces.push(matches!(texts[..index], [.., "mod", _])),
            ["}", ..] => drop(braces.pop()),
            ["crate", "::", ..] => names.extend(first_segments(&tokens[index + 2..])),
            ["super", "::", ..] => {
                let climbs = texts[index..].chunks(2).take_while(|pair| *pair == ["super", "::"]).count();
                let inline_modules = braces.iter().filter(|&&is_module| is_module).count();
                if climbs == depth + inline_modules {
                    names.extend(first_segments(&tokens[index + 2 * climbs..]));
                }
            }
            _ => {}
        }
    }
    names
}

/// The first segment of the path that `tokens` start with, or of each path if they start with a `{...}` group.
fn first_segments<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    if tokens[0].text != "{" {
        return vec![tokens[0]];
    }
    let mut segments = Vec::new();
    let mut nesting = 0;
    for (index, token) in tokens.iter().enumerate() {
        match token.text {
            "{" => nesting += 1,
            "}" if nesting == 1 => break,
            "}" => nesting -= 1,
            _ => {}
        }
        let starts_a_path = nesting == 1 && ["{", ","].contains(&token.text) && tokens[index + 1].text != "}";
        if starts_a_path {
            segments.extend(first_segments(&tokens[index + 1..]));
        }
    }
    segments
}
