//! The label tree, and the part of it that one model tells apart.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::ClassChanges;

const LABEL_LIMIT: usize = 256;
const ROOT_NAME: &str = "all";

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
                tree.find(parent).ok_or(format!("the parent \"{parent}\" of {} is no label above it", label.name))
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
        let (dropped, merged) = (find(&changes.drop)?, find(&changes.merge)?);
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
        names.map(|name| Label { name: name.into(), ..Label::default() }).collect()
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
    fn lineage(&self, node: Node) -> impl Iterator<Item = Node> {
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

/// One way out of a decision.
#[derive(Clone, Debug)]
pub(crate) struct Branch {
    /// The child of the decision's node.
    node: Node,
    /// The class itself where only one lies beneath, or else `node`.
    pub shown: Node,
    /// The classes beneath it, as places in [`Classes::leaves`].
    pub leaves: Vec<usize>,
    /// The decision that follows, as a place in [`Classes::decisions`].
    pub next: Option<usize>,
}

/// A node at which two or more children lead to classes.
#[derive(Clone, Debug)]
pub(crate) struct Decision {
    pub node: Node,
    pub branches: Vec<Branch>,
}

/// A tree cut down to some classes. Its first decision is the top one.
#[derive(Clone, Debug)]
pub(crate) struct Classes {
    pub tree: LabelTree,
    pub leaves: Vec<Node>,
    pub decisions: Vec<Decision>,
}

impl Classes {
    pub fn new(tree: LabelTree, leaves: Vec<Node>) -> Self {
        let mut classes = Self { tree, leaves, decisions: Vec::new() };
        classes.add_decisions(ROOT);
        classes
    }

    /// The same classes under one decision.
    pub fn flattened(&self) -> Self {
        let mut tree = self.tree.clone();
        for &leaf in &self.leaves {
            (tree.labels[leaf].benign, tree.parents[leaf]) = (self.tree.is_benign(leaf), Some(ROOT));
        }
        Self::new(tree, self.leaves.clone())
    }

    /// Adds the decisions at and beneath `node`, and gives the place of the first.
    fn add_decisions(&mut self, node: Node) -> Option<usize> {
        let branch = |child| {
            let leaves = self.leaves.iter().positions(|&leaf| self.tree.is_within(leaf, child)).collect_vec();
            let shown = if let [only] = leaves[..] { self.leaves[only] } else { child };
            (!leaves.is_empty()).then_some(Branch { node: child, shown, leaves, next: None })
        };
        let mut branches = self.tree.children(node).filter_map(branch).collect_vec();
        if branches.len() < 2 {
            return self.add_decisions(branches.first()?.node);
        }
        let place = self.decisions.len();
        self.decisions.push(Decision { node, branches: Vec::new() });
        for branch in &mut branches {
            branch.next = self.add_decisions(branch.node);
        }
        self.decisions[place].branches = branches;
        Some(place)
    }

    pub fn names(&self) -> Vec<String> {
        self.leaves.iter().map(|&leaf| self.tree.name(leaf).to_owned()).collect()
    }

    pub fn is_tumour(&self, class: usize) -> bool {
        !self.tree.is_benign(self.leaves[class])
    }

    pub fn tumour_probability(&self, leaves: &[f64]) -> f64 {
        (0..leaves.len()).filter(|&class| self.is_tumour(class)).map(|class| leaves[class]).sum()
    }

    pub fn branch_names(&self, decision: &Decision) -> Vec<String> {
        decision.branches.iter().map(|branch| self.tree.name(branch.shown).to_owned()).collect()
    }

    /// Such as "ADC, SCC or LCNEC".
    pub fn decision_name(&self, decision: &Decision) -> String {
        let names = self.branch_names(decision);
        let (last, others) = names.split_last().expect("a decision has branches");
        format!("{} or {last}", others.join(", "))
    }

    /// The class that a label names or lies beneath.
    pub fn leaf_of(&self, label: Node) -> Option<usize> {
        self.leaves.iter().position(|&leaf| self.tree.is_within(label, leaf))
    }

    /// Whether a label is a class, or an inner node above some.
    pub fn covers(&self, label: Node) -> bool {
        self.leaf_of(label).is_some() || self.leaves.iter().any(|&leaf| self.tree.is_within(leaf, label))
    }

    /// The right answer to `decision` for a case with this label, if the label gives one.
    pub fn branch_of(&self, decision: &Decision, label: Node) -> Option<usize> {
        decision.branches.iter().position(|branch| self.tree.is_within(label, branch.node))
    }

    /// Class probabilities from each decision's: the products along the paths.
    pub fn leaf_probabilities(&self, per_decision: &[Vec<f64>]) -> Vec<f64> {
        let mut leaves = vec![1.0; self.leaves.len()];
        for (decision, probabilities) in self.decisions.iter().zip(per_decision) {
            for (branch, probability) in decision.branches.iter().zip(probabilities) {
                branch.leaves.iter().for_each(|&leaf| leaves[leaf] *= probability);
            }
        }
        leaves
    }

    /// The likeliest branch at each decision from the top down, each with its probability.
    pub fn likeliest_path(&self, leaves: &[f64]) -> Vec<(&Branch, f64)> {
        let choose = |decision: usize| {
            let branches = &self.decisions.get(decision)?.branches;
            let probabilities = branches.iter().map(|branch| branch.probability(leaves)).collect_vec();
            let best = likeliest(&probabilities);
            Some((&branches[best], probabilities[best]))
        };
        std::iter::successors(choose(0), |(branch, _)| choose(branch.next?)).collect()
    }

    /// The class at the end of the likeliest path.
    pub fn predict(&self, leaves: &[f64]) -> usize {
        self.likeliest_path(leaves).last().map_or(0, |(branch, _)| branch.leaves[0])
    }
}

impl Branch {
    pub fn probability(&self, leaves: &[f64]) -> f64 {
        self.leaves.iter().map(|&leaf| leaves[leaf]).sum()
    }
}

impl Decision {
    /// Each branch's probability, given that the case reaches this decision.
    pub fn probabilities(&self, leaves: &[f64]) -> Vec<f64> {
        let masses = self.branches.iter().map(|branch| branch.probability(leaves)).collect_vec();
        let total: f64 = masses.iter().sum();
        masses.iter().map(|mass| if total > 0.0 { mass / total } else { 1.0 / masses.len() as f64 }).collect()
    }
}

/// The place of the largest value; the first, among equals.
pub(crate) fn likeliest(values: &[f64]) -> usize {
    values.iter().position_min_by(|a, b| b.total_cmp(a)).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::Recipe;

    fn taught_by(labels: &[&str]) -> Classes {
        let tree = Recipe::load("rose", &[]).unwrap().tree().unwrap();
        let leaves = tree.leaves_taught_by(&labels.iter().map(|name| tree.find(name).unwrap()).collect());
        Classes::new(tree, leaves)
    }

    fn decisions(classes: &Classes) -> Vec<String> {
        classes.decisions.iter().map(|decision| classes.decision_name(decision)).collect()
    }

    const ALL: [&str; 6] = ["benign", "LUAD", "LUSC", "NSCLC-NOS", "SCLC", "other malignancy"];

    #[test]
    fn a_cohort_uses_the_part_of_the_tree_that_it_has_labels_for() {
        assert_eq!(decisions(&taught_by(&["adc", "Squamous_Cell carcinoma"])), ["LUAD or LUSC"]);
        assert_eq!(decisions(&taught_by(&["normal", "LUAD", "LUSC"])), ["benign or malignant", "LUAD or LUSC"]);
        assert_eq!(decisions(&taught_by(&["LUAD", "SCLC"])), ["LUAD or SCLC"]);
        assert_eq!(decisions(&taught_by(&["LUAD", "NSCLC", "SCLC"])), ["NSCLC or SCLC"]);
        assert_eq!(decisions(&taught_by(&ALL)).len(), 3);
    }

    #[test]
    fn an_inner_label_teaches_only_the_decisions_above_it() {
        let classes = taught_by(&ALL);
        let nsclc = classes.tree.find("NSCLC").unwrap();
        let answers = classes.decisions.iter().map(|decision| classes.branch_of(decision, nsclc)).collect_vec();
        assert_eq!(answers, [Some(1), Some(0), None]);
        assert_eq!(classes.leaf_of(nsclc), None);
    }

    #[test]
    fn malignancy_spread_over_many_leaves_is_not_benign() {
        let classes = taught_by(&ALL);
        assert_eq!(classes.names()[classes.predict(&[0.35, 0.12, 0.14, 0.13, 0.13, 0.13])], "LUSC");
    }

    #[test]
    fn leaf_probabilities_sum_to_one_and_give_back_each_decision() {
        let classes = taught_by(&ALL);
        let mut random = rand_pcg::Pcg64Mcg::seed_from_u64(1);
        for _ in 0..100 {
            let masses = ALL.map(|_| random.random_range(0.01..1.0));
            let per_decision = classes.decisions.iter().map(|decision| decision.probabilities(&masses)).collect_vec();
            let total: f64 = masses.iter().sum();
            for (leaf, mass) in classes.leaf_probabilities(&per_decision).iter().zip(masses) {
                assert!((leaf - mass / total).abs() < 1e-12);
            }
        }
    }

    #[test]
    fn signs_tell_labels_apart_and_letter_case_does_not() {
        let labels = LabelTree::flat_labels(["ALK+", "alk+", "ALK-", "ALK", "-1", "1"].into_iter());
        assert_eq!(labels.iter().map(|label| &label.name).collect_vec(), ["ALK+", "ALK-", "ALK", "-1", "1"]);
    }
}
