//! The command line as it is typed.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use lungscope::{DeviceChoice, Point, Precision, Recipe, Seeding, Supplements};

/// Subtypes lung cancer from H&E slides, cytology smears and CT. For research use only.
#[derive(Parser)]
#[command(name = "lungscope", version, after_help = "Start with: lungscope demo")]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub machine: Machine,
}

/// The options that belong to this machine, not to the method.
#[derive(Args)]
#[command(next_help_heading = "This machine")]
pub struct Machine {
    /// Where encoders run: auto, cpu, gpu or gpu:N, cuda or cuda:N, openvino, onnx-cpu, or prefer-gpu
    #[arg(long, global = true, default_value = "auto")]
    pub device: DeviceChoice,
    /// The encoder's numerical precision: auto, f32, bf16 or int8; on a GPU auto, f32 or f16
    #[arg(long, global = true, default_value = "auto")]
    pub precision: Precision,
    /// How many threads to use [default: one for each core]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub threads: Option<u16>,
    /// Where features and weights are kept [default: lungscope in your cache folder]
    #[arg(long, global = true, value_name = "DIR", env = "LUNGSCOPE_CACHE")]
    pub cache: Option<PathBuf>,
    /// What starts this command again.
    #[arg(skip)]
    pub program: Vec<OsString>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Train, evaluate and diagnose on a synthetic cohort, offline
    #[command(after_help = "Example: lungscope demo -o first-try")]
    Demo {
        /// The folder to write to
        #[arg(short, long, value_name = "DIR", default_value = "lungscope-demo")]
        output: PathBuf,
        /// biopsy, rose for smears with serum markers, patterns, or ct
        #[arg(long, value_name = "NAME", default_value = "biopsy")]
        recipe: String,
    },
    /// Train a model on a sheet of labelled cases, and validate it by patient
    #[command(after_help = "Example: lungscope train cohort.csv --recipe biopsy -o run")]
    Train {
        /// CSV, TSV or xlsx, with the columns path, label and patient
        sheet: PathBuf,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        recipe: RecipeOptions,
        /// Predict the classes in this column of the sheet or --clinical; repeat it for several
        #[arg(long, value_name = "COLUMN")]
        label: Vec<String>,
        /// Predict the numeric value in this column (regression)
        #[arg(long, value_name = "COLUMN")]
        value: Vec<String>,
        /// Predict survival, from a column of times and one with 1 for an event and 0 for censored
        #[arg(long, value_name = "TIME,EVENT")]
        survival: Vec<String>,
        /// Reuse the split of an earlier run
        #[arg(long, value_name = "RUN")]
        splits: Option<PathBuf>,
        /// Initialise from this model, except its last layer; a classical head uses it as its feature extractor
        #[arg(long, value_name = "MODEL")]
        init: Option<PathBuf>,
        /// Tune a recipe key within each fold, such as train.rate=0.001,0.01; repeat it for a grid
        #[arg(long, value_name = "KEY=A,B")]
        search: Vec<String>,
        #[command(flatten)]
        extras: Extras,
        #[command(flatten)]
        groups: Groups,
        /// Declare that a sheet without a patient column has one patient per row
        #[arg(long)]
        one_patient_per_row: bool,
        /// Replace a model that is in the output folder
        #[arg(long)]
        overwrite: bool,
        #[command(flatten)]
        cluster: crate::cluster::TrainingCluster,
    },
    /// Test a model on labelled cases that it has never seen
    #[command(after_help = "Example: lungscope evaluate run external.csv -o external")]
    Evaluate {
        #[command(flatten)]
        model: Model,
        /// CSV, TSV or xlsx, with the columns path, label and patient
        sheet: PathBuf,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        extras: Extras,
        #[command(flatten)]
        groups: Groups,
    },
    /// Adapt a model to a new lab from a few of its labelled cases, and cross-validate the result by patient
    #[command(after_help = "Example: lungscope adapt run local.csv -o adapted")]
    Adapt {
        #[command(flatten)]
        model: Model,
        /// CSV, TSV or xlsx, with the columns path, label and patient
        sheet: PathBuf,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        extras: Extras,
        #[command(flatten)]
        groups: Groups,
        /// Declare that a sheet without a patient column has one patient per row
        #[arg(long)]
        one_patient_per_row: bool,
        /// Replace a model that is in the output folder
        #[arg(long)]
        overwrite: bool,
    },
    /// Copy a model with another error rate or confidence threshold, or make it a screening test
    #[command(after_help = "Example: lungscope calibrate run --error-rate 0.1 -o relaxed")]
    Calibrate {
        /// A model file, or the folder that train wrote
        model: PathBuf,
        #[command(flatten)]
        output: Output,
        /// The conformal error rate: how often, in each class, a call may rule out the true class, such as 0.1
        #[arg(long, value_name = "SHARE")]
        error_rate: Option<f64>,
        /// The lowest probability at which a call is made, such as 0.8
        #[arg(long, value_name = "PROBABILITY")]
        confidence: Option<f64>,
        /// Make a two-class model a screening test with this sensitivity, such as 0.95
        #[arg(long, value_name = "SHARE")]
        sensitivity: Option<f64>,
        /// Make a two-class model a screening test with this specificity
        #[arg(long, value_name = "SHARE", conflicts_with = "sensitivity")]
        specificity: Option<f64>,
        /// The positive class of the screening test [default: the one that is not benign]
        #[arg(long, value_name = "CLASS")]
        positive: Option<String>,
        /// Replace a model that is in the output folder
        #[arg(long)]
        overwrite: bool,
    },
    /// Diagnose new cases, with the evidence
    #[command(after_help = "Example: lungscope diagnose run slide.svs -o reports")]
    Diagnose {
        #[command(flatten)]
        model: Model,
        #[command(flatten)]
        inputs: Inputs,
        /// The folder for reports; without it, results are only printed
        #[arg(short, long, value_name = "DIR")]
        output: Option<PathBuf>,
        /// Also run this growth-pattern model, on adenocarcinoma only
        #[arg(long, value_name = "MODEL")]
        then: Option<PathBuf>,
        /// The kind of specimen; only a resection gets a grade
        #[arg(long, value_name = "KIND")]
        specimen: Option<String>,
        /// Print one JSON object per line
        #[arg(long)]
        json: bool,
        /// Stop each slide within this time, such as 90s or 2m, with the answer from the most promising tiles
        #[arg(long, value_name = "TIME", value_parser = budget)]
        budget: Option<Duration>,
        /// A serum marker of a single case, such as CEA=4.2
        #[arg(long = "marker", value_name = "NAME=VALUE")]
        markers: Vec<String>,
        /// The layer for a tile model's Grad-CAM [default: the last with a feature map larger than 1 × 1]
        #[arg(long, value_name = "NAME")]
        layer: Option<String>,
        #[command(flatten)]
        seed: Seed,
        #[command(flatten)]
        extras: Extras,
    },
    /// Write the features of each slide's tissue tiles
    #[command(after_help = "Example: lungscope embed slides -o features")]
    Embed {
        #[command(flatten)]
        inputs: Inputs,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        recipe: RecipeOptions,
        #[command(flatten)]
        scale: Scale,
        #[command(flatten)]
        seed: Seed,
        /// The tool whose file layout to write: trident, clam or stamp
        #[arg(long, value_name = "TOOL", default_value = "trident")]
        layout: lungscope::FileLayout,
        /// Encode the tiles that CLAM, TRIDENT or STAMP listed here, in place of the recipe's grid
        #[arg(long, value_name = "DIR|FILE")]
        coords: Option<PathBuf>,
        #[command(flatten)]
        cluster: crate::cluster::Cluster,
    },
    /// Make a cohort sheet from one folder per class, from CLAM's sheet, or from a TCGA download
    #[command(after_help = "Example: lungscope sheet download --table gdc_sample_sheet.tsv -o cohort.csv")]
    Sheet {
        /// The slides, images or features; without --table, each subfolder is a class
        folder: PathBuf,
        /// CLAM's or STAMP's sheet, or the GDC's sample sheet
        #[arg(long)]
        table: Option<PathBuf>,
        /// A regular expression whose first group is the patient in a file's path, such as '/([^/_]+)_'
        #[arg(long, value_name = "PATTERN")]
        patient: Option<String>,
        /// The CSV file to write
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        /// Replace that file if it exists
        #[arg(long)]
        overwrite: bool,
    },
    /// Find each slide's tissue tiles, and draw what was kept and why
    #[command(after_help = "Example: lungscope tile slide.svs -o tiles --set tiles.mpp=1")]
    Tile {
        #[command(flatten)]
        inputs: Inputs,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        recipe: RecipeOptions,
        #[command(flatten)]
        scale: Scale,
        #[command(flatten)]
        seed: Seed,
        /// The annotation file of a single slide, if it is not beside the slide
        #[arg(long, value_name = "FILE")]
        annotations: Option<PathBuf>,
        /// Also write each tile as a PNG
        #[arg(long)]
        images: bool,
    },
    /// Give metrics and reader agreement for any table of predictions
    #[command(after_help = "Example: lungscope score readings.csv -o scores")]
    Score {
        /// With label, and prediction or p_<class> columns; reader_<name> columns are human readers
        table: PathBuf,
        #[command(flatten)]
        output: Output,
        /// Use this recipe's label names and tree, for metrics on each decision
        #[arg(long, value_name = "NAME|FILE")]
        recipe: Option<String>,
        /// Change one of that recipe's settings, such as classes.merge=NSCLC
        #[arg(long = "set", value_name = "KEY=VALUE", requires = "recipe")]
        overrides: Vec<String>,
        #[command(flatten)]
        groups: Groups,
    },
    /// Compare several runs that share a split, with paired tests
    #[command(after_help = "Example: lungscope compare scratch resnet -o comparison")]
    Compare {
        /// Folders that train, evaluate or score wrote
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<PathBuf>,
        #[command(flatten)]
        output: Output,
    },
    /// Write an encoder or a trained model as an ONNX file
    #[command(after_help = "Example: lungscope export resnet50 -o encoder.onnx")]
    Export {
        /// An encoder's name or folder, or a model's file or folder
        #[arg(value_name = "ENCODER|MODEL")]
        source: String,
        /// The file to write
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        /// For an encoder, the recipe that it is used with [default: biopsy]
        #[arg(long, value_name = "NAME|FILE")]
        recipe: Option<String>,
        /// Change one of that recipe's settings, such as encoder.input=256
        #[arg(long = "set", value_name = "KEY=VALUE")]
        overrides: Vec<String>,
        /// For a model, a local copy of the weights of its encoder
        #[arg(long, value_name = "FILE")]
        encoder: Option<String>,
        /// Use only standard operators, for runtimes other than ONNX Runtime
        #[arg(long)]
        portable: bool,
        /// Replace the file if it exists
        #[arg(long)]
        overwrite: bool,
    },
    /// Show what is in a slide, scan, sheet, feature file or model
    #[command(after_help = "Example: lungscope inspect slide.svs")]
    Inspect {
        /// The file, or the folder that train wrote
        path: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        scale: Scale,
    },
    /// Show results in the browser, with the slides and the evidence; or watch a scanner's folder
    Serve(crate::serve::Serve),
    /// List the built-in recipes, or print one to edit
    #[command(after_help = "Example: lungscope recipes biopsy > mine.toml")]
    Recipes {
        /// The recipe to print
        name: Option<String>,
    },
    /// Show this machine's processor features, GPU and caches
    Doctor(crate::doctor::Doctor),
    /// Print the script that completes commands and options in a shell
    #[command(after_help = "Example: lungscope completions bash > lungscope.bash")]
    Completions {
        /// The shell that will load it
        shell: clap_complete::Shell,
    },
    /// Do one task of an array that --slurm submitted
    #[command(hide = true)]
    Task { folder: PathBuf, index: usize },
    /// List the devices or time one, for --device auto
    #[command(hide = true)]
    Probe { plan: Option<PathBuf> },
}

#[derive(Args)]
pub struct Inputs {
    /// Files, folders or sheets
    #[arg(required = true, value_name = "INPUT")]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Output {
    /// The folder to write to
    #[arg(short = 'o', long = "output", value_name = "DIR")]
    pub folder: PathBuf,
}

#[derive(Args)]
pub struct Model {
    /// A model file, or the folder that train wrote
    #[arg(value_name = "MODEL")]
    pub path: PathBuf,
    /// A local copy of the weights of the model's encoder
    #[arg(long, value_name = "FILE")]
    pub encoder: Option<String>,
}

#[derive(Args)]
pub struct RecipeOptions {
    /// A built-in recipe, or a TOML file [default: biopsy, or ct with --seed-point or --seed]
    #[arg(long, value_name = "NAME|FILE")]
    recipe: Option<String>,
    /// Change one of the recipe's settings, such as train.epochs=20
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Replace the recipe's encoder: an architecture, a preset such as uni, a Hugging Face id, or a local folder, weights or ONNX file
    #[arg(long, value_name = "NAME|FILE")]
    encoder: Option<String>,
}

impl RecipeOptions {
    pub fn load(self, Supplements { seeding, .. }: &Supplements) -> lungscope::Result<Recipe> {
        let usual = if seeding.point.is_some() || seeding.file.is_some() { "ct" } else { "biopsy" };
        let mut recipe = Recipe::load(self.recipe.as_deref().unwrap_or(usual), &self.overrides)?;
        recipe.encoder.name = self.encoder.unwrap_or(recipe.encoder.name);
        Ok(recipe)
    }
}

#[derive(Args)]
pub struct Scale {
    /// The scale in µm/px, for slides whose recorded scale is missing or wrong
    #[arg(long, value_name = "MPP")]
    pub slide_mpp: Option<f64>,
}

#[derive(Args)]
pub struct Seed {
    /// The centre of the tumour in a single CT scan, in LPS millimetres
    #[arg(long, value_name = "X,Y,Z", allow_hyphen_values = true)]
    seed_point: Option<Point>,
    /// Or a 3D Slicer markups file with that point, or a mask of the tumour
    #[arg(long, value_name = "FILE", conflicts_with = "seed_point")]
    seed: Option<PathBuf>,
    /// The point or label to take, if that file has several
    #[arg(long, value_name = "NAME")]
    seed_name: Option<String>,
    /// The DICOM series to take, if there are several: its number, UID or description
    #[arg(long, value_name = "SERIES")]
    series: Option<String>,
}

impl Seed {
    pub fn with(self, others: impl Into<Supplements>) -> Supplements {
        let name = self.seed_name.unwrap_or_default();
        let series = self.series.unwrap_or_default();
        Supplements { seeding: Seeding { point: self.seed_point, file: self.seed, name, series }, ..others.into() }
    }
}

#[derive(Args)]
pub struct Extras {
    #[command(flatten)]
    scale: Scale,
    /// A table of serum markers and clinical columns, joined by patient
    #[arg(long, value_name = "TABLE")]
    clinical: Option<PathBuf>,
}

#[derive(Args)]
pub struct Groups {
    /// Also report metrics for each value of this column, such as site
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    pub by: Vec<String>,
}

impl From<Scale> for Supplements {
    fn from(scale: Scale) -> Self {
        Extras { scale, clinical: None }.into()
    }
}

impl From<Extras> for Supplements {
    fn from(Extras { scale, clinical }: Extras) -> Self {
        Self { slide_mpp: scale.slide_mpp, clinical, ..Self::default() }
    }
}

pub fn budget(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text)).ok();
    time.filter(|time| (1..=86_400).contains(&time.as_secs())).ok_or("give from 1s to 24h, such as 90s or 2m")
}
