//! The part of a label tree that one model tells apart, and how probabilities flow through it.

use itertools::Itertools;

use super::{LabelTree, Node, ROOT};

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
pub(crate) struct DecisionNode {
    pub node: Node,
    pub branches: Vec<Branch>,
}

/// A tree cut down to some classes. Its first decision is the top one.
#[derive(Clone, Debug)]
pub(crate) struct Classes {
    pub tree: LabelTree,
    pub leaves: Vec<Node>,
    pub decisions: Vec<DecisionNode>,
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
        self.decisions.push(DecisionNode { node, branches: Vec::new() });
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

    pub fn has_benign_and_tumour(&self) -> bool {
        !(0..self.leaves.len()).map(|class| self.is_tumour(class)).all_equal()
    }

    pub fn has_benign_beneath(&self, decision: &DecisionNode) -> bool {
        decision.branches.iter().flat_map(|branch| &branch.leaves).any(|&class| !self.is_tumour(class))
    }

    /// The lowest label at or above all of these classes, unless that is the root.
    pub fn common_parent(&self, classes: &[usize]) -> Option<Node> {
        let holds_all = |&node: &Node| classes.iter().all(|&class| self.tree.is_within(self.leaves[class], node));
        self.tree.lineage(self.leaves[*classes.first()?]).find(holds_all).filter(|&node| node != ROOT)
    }

    /// The sum of the probabilities of the classes at or beneath `node`.
    pub fn probability_within(&self, node: Node, leaves: &[f64]) -> f64 {
        self.leaves.iter().zip(leaves).filter(|(leaf, _)| self.tree.is_within(**leaf, node)).map(|(_, p)| p).sum()
    }

    pub fn tumour_probability(&self, leaves: &[f64]) -> f64 {
        (0..leaves.len()).filter(|&class| self.is_tumour(class)).map(|class| leaves[class]).sum()
    }

    pub fn branch_names(&self, decision: &DecisionNode) -> Vec<String> {
        decision.branches.iter().map(|branch| self.tree.name(branch.shown).to_owned()).collect()
    }

    /// Such as "ADC, SCC or LCNEC".
    pub fn decision_name(&self, decision: &DecisionNode) -> String {
        let names = self.branch_names(decision);
        let (last, others) = names.split_last().expect("a decision has branches");
        format!("{} or {last}", others.join(", "))
    }

    /// The class that a label names or lies beneath.
    pub fn leaf_of(&self, label: Node) -> Option<usize> {
        self.leaves.iter().position(|&leaf| self.tree.is_within(label, leaf))
    }

    /// The classes that a case with this label may have.
    pub fn leaves_of(&self, label: Node) -> Vec<usize> {
        let is_possible = |&leaf: &Node| self.tree.is_within(label, leaf) || self.tree.is_within(leaf, label);
        self.leaves.iter().positions(is_possible).collect()
    }

    /// Whether a label is a class, or an inner node above some.
    pub fn covers(&self, label: Node) -> bool {
        !self.leaves_of(label).is_empty()
    }

    /// The right answer to `decision` for a case with this label, if the label gives one.
    pub fn branch_of(&self, decision: &DecisionNode, label: Node) -> Option<usize> {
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

impl DecisionNode {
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
impl Classes {
    /// Benign, ADC and SCC.
    pub fn of_biopsy() -> Self {
        let tree = crate::recipe::Recipe::load("biopsy", &[]).unwrap().tree().unwrap();
        let leaves = ["benign", "ADC", "SCC"].map(|name| tree.find(name).unwrap());
        Self::new(tree, leaves.into())
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::recipe::Recipe;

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
}
