//! The label tree: names, aliases and ancestry.

mod classes;

use std::collections::{BTreeSet, HashMap};

pub(crate) use classes::{Branch, Classes, DecisionNode, likeliest};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::ClassChanges;

const LABEL_LIMIT: usize = 256;
const ROOT_NAME: &str = "all";
/// Labels that mean "no tumour" even without a tree. "Negative" is not one, as it may be a mutation's or a stain's.
const BENIGN_NAMES: [&str; 5] = ["benign", "normal", "non-tumour", "non-tumor", "non-neoplastic"];

/// One node of the label tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Label {
    /// Its name in every output.
    pub name: String,
    /// The label above it, which stands earlier in the recipe. A label without one is at the top.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// Other names that a sheet may use.
    #[serde(default)]
    pub aliases: Vec<String>,
    /// Whether it means "no tumour". A patient who also has a tumour counts under the tumour.
    #[serde(default)]
    pub benign: bool,
}

/// A node's place in its [`LabelTree`].
pub(crate) type Node = usize;
pub(crate) const ROOT: Node = 0;

/// A label less its letter case and word breaks. Other signs stay, as `ALK+` is not `ALK-`.
fn label_key(name: &str) -> String {
    let name = name.replace('−', "-");
    let words = name.split([' ', '\u{a0}', '_', '-']).join("").to_lowercase();
    let sign = |has_sign| if has_sign { "-" } else { "" };
    format!("{}{words}{}", sign(name.starts_with('-')), sign(name.ends_with('-')))
}

#[derive(Clone, Debug)]
pub(crate) struct LabelTree {
    labels: Vec<Label>,
    parents: Vec<Option<Node>>,
    by_key: HashMap<String, Node>,
    dropped: Vec<Node>,
}

impl LabelTree {
    pub fn new(labels: &[Label]) -> Result<Self, String> {
        if labels.len() > LABEL_LIMIT {
            return Err(format!("there are over {LABEL_LIMIT} labels, the limit. Check that they are classes"));
        }
        let root = Label { name: ROOT_NAME.into(), ..Label::default() };
        let mut tree = Self { labels: vec![root], parents: vec![None], by_key: HashMap::new(), dropped: Vec::new() };
        for (node, label) in (1..).zip(labels) {
            let parent = label.parent.as_ref().map_or(Ok(ROOT), |parent| {
                tree.find(parent)
                    .ok_or(format!("the parent \"{parent}\" of {} is not a label listed before it", label.name))
            })?;
            for name in std::iter::once(&label.name).chain(&label.aliases) {
                if name.trim().is_empty() || *tree.by_key.entry(label_key(name)).or_insert(node) != node {
                    return Err(format!("the label name \"{name}\" is empty or used twice; give each label its own"));
                }
            }
            tree.labels.push(label.clone());
            tree.parents.push(Some(parent));
        }
        Ok(tree)
    }

    /// The tree of `labels` after `changes`. The names beneath a merged label become its aliases.
    pub fn changed(labels: &[Label], changes: &ClassChanges) -> Result<Self, String> {
        let mut tree = Self::new(labels)?;
        let find = |names: &[String]| -> Result<Vec<_>, String> {
            let known = || tree.names().join(", ");
            names
                .iter()
                .map(|name| {
                    tree.find(name).ok_or_else(|| format!("`classes` names \"{name}\"; use one of {}", known()))
                })
                .collect()
        };
        let dropped = find(&changes.drop)?;
        let merged = find(&changes.merge)?;
        if let Some(&tip) = merged.iter().find(|&&node| tree.children(node).next().is_none()) {
            return Err(format!(
                "classes.merge names {}, which has nothing beneath it; name the label above",
                tree.name(tip)
            ));
        }
        tree.dropped = dropped;
        let merge = |node| {
            tree.lineage(node).filter(|above| merged.contains(above) && !tree.is_dropped(node)).last().unwrap_or(node)
        };
        tree.by_key = tree.by_key.iter().map(|(key, &node)| (key.clone(), merge(node))).collect();
        Ok(tree)
    }

    pub fn is_dropped(&self, node: Node) -> bool {
        self.lineage(node).any(|node| self.dropped.contains(&node))
    }

    /// Flat labels for the distinct `names`, each under its first spelling.
    pub fn flat_labels<'a>(names: impl Iterator<Item = &'a str>) -> Vec<Label> {
        let names = names.unique().unique_by(|name| label_key(name));
        let is_benign = |name| BENIGN_NAMES.iter().any(|benign| label_key(benign) == label_key(name));
        names.map(|name| Label { name: name.into(), benign: is_benign(name), ..Label::default() }).collect()
    }

    pub fn find(&self, name: &str) -> Option<Node> {
        self.by_key.get(&label_key(name)).copied()
    }

    /// The node whose children the named decision tells apart.
    pub fn find_decision(&self, name: &str) -> Option<Node> {
        let root = name.eq_ignore_ascii_case(ROOT_NAME).then_some(ROOT);
        root.or(self.find(name).filter(|&node| self.children(node).next().is_some()))
    }

    pub fn name(&self, node: Node) -> &str {
        &self.labels[node].name
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.labels[1..].iter().map(|label| label.name.as_str())
    }

    /// The labels that have none beneath them.
    pub fn tips(&self) -> impl Iterator<Item = Node> {
        (1..self.labels.len()).filter(|&node| self.children(node).next().is_none())
    }

    pub fn is_benign(&self, node: Node) -> bool {
        self.lineage(node).any(|node| self.labels[node].benign)
    }

    /// Whether `node` is `ancestor` or lies beneath it.
    pub fn is_within(&self, node: Node, ancestor: Node) -> bool {
        self.lineage(node).contains(&ancestor)
    }

    /// `node` and its ancestors, up to the root.
    pub fn lineage(&self, node: Node) -> impl Iterator<Item = Node> {
        std::iter::successors(Some(node), |&node| self.parents[node])
    }

    fn children(&self, node: Node) -> impl Iterator<Item = Node> {
        self.parents.iter().positions(move |&parent| parent == Some(node))
    }

    /// The finest classes that cases with these labels can teach.
    ///
    /// NSCLC beside ADC alone gives NSCLC, since nothing shows what the other NSCLC cases look like.
    pub fn leaves_taught_by(&self, labels: &BTreeSet<Node>) -> Vec<Node> {
        self.leaves_within(ROOT, labels)
    }

    fn leaves_within(&self, node: Node, labels: &BTreeSet<Node>) -> Vec<Node> {
        let beneath = self.children(node).flat_map(|child| self.leaves_within(child, labels)).collect_vec();
        if labels.contains(&node) && beneath.len() < 2 { vec![node] } else { beneath }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signs_tell_labels_apart_and_letter_case_does_not() {
        let labels = LabelTree::flat_labels(["ALK+", "alk+", "ALK-", "ALK", "-1", "1"].into_iter());
        assert_eq!(labels.iter().map(|label| &label.name).collect_vec(), ["ALK+", "ALK-", "ALK", "-1", "1"]);
    }
}
