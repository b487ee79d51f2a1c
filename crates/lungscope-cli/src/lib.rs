//! The `lungscope` command: `arguments` become one job of the `lungscope` crate, whose results go through `wording`
//! to the `terminal`. It is a library so that the binary and the Python wheel share one [`main`].

mod arguments;
mod cluster;
mod doctor;
mod machine;
mod serve;
mod terminal;
mod wording;

use std::ffi::OsString;

use clap::{CommandFactory, Parser};
use lungscope::recipe::BUILT_IN;
use lungscope::{
    Adapt, Assessment, Calibrate, Compare, Context, Demo, DemoResults, Diagnose, Embed, Evaluate, Export, MakeSheet,
    Recipe, Result, Results, Score, ScreenGoal, Supplements, Target, Tile, Train,
};

pub use arguments::Machine;
use arguments::{Arguments, Command};
use terminal::Terminal;

const ALL_DONE: u8 = 0;
const SOME_CASE_FAILED: u8 = 1;
/// It could not start, or its results could not be written.
const JOB_FAILED: u8 = 2;

/// Runs a command line, the program's name first, and gives its exit status. Call it once: it starts the process's
/// threads. `program` is what starts it again, on a cluster or to try a device.
pub fn main(program: Vec<OsString>, line: impl IntoIterator<Item = OsString>) -> u8 {
    let terminal = Terminal::new();
    let status = match Arguments::try_parse_from(line) {
        Ok(arguments) => status_of(arguments, program, &terminal),
        Err(mistake) if mistake.use_stderr() => {
            mistake.print().ok();
            JOB_FAILED
        }
        Err(help) => {
            terminal.check_written(help.print());
            ALL_DONE
        }
    };
    if terminal.finish() { status } else { JOB_FAILED }
}

fn status_of(Arguments { command, machine }: Arguments, program: Vec<OsString>, terminal: &Terminal) -> u8 {
    match start(command, Machine { program, ..machine }, terminal) {
        Ok(()) if terminal.some_case_failed() => SOME_CASE_FAILED,
        Ok(()) => ALL_DONE,
        Err(error) => {
            terminal.failure(&error);
            JOB_FAILED
        }
    }
}

fn start(command: Command, machine: Machine, terminal: &Terminal) -> Result<()> {
    machine.start_global_pool()?;
    machine.run(terminal, |context| run(command, machine.program.clone(), context, terminal))
}

fn run(command: Command, program: Vec<OsString>, context: &Context, terminal: &Terminal) -> Result<()> {
    let show_tiled = |tiled: Result<_>| show_case(tiled.map(|tiled| wording::tiled(&tiled)), terminal);
    match command {
        Command::Demo { output, recipe } => {
            let demo = Demo { output, recipe };
            show_demo(&demo.run(context)?, terminal);
            terminal.result(wording::after_demo(&demo));
        }
        Command::Train {
            sheet,
            output,
            recipe,
            label,
            value,
            survival,
            splits,
            init,
            search,
            extras,
            groups,
            one_patient_per_row,
            overwrite,
            cluster,
        } => {
            let output = output.folder;
            let supplements = Supplements { by: groups.by, ..extras.into() };
            let recipe = recipe.load(&supplements)?;
            let job =
                Train { sheet, recipe, output, splits, init, search, supplements, one_patient_per_row, overwrite };
            let targets = Target::of_options(label, value, survival)?;
            let train = |job: &Train| cluster.clone().train(job, program.clone(), context, terminal);
            if let Some(results) = job.run_targets(&targets, context, train)? {
                show_results(&results, terminal);
            }
        }
        Command::Evaluate { model, sheet, output, extras, groups } => {
            let output = output.folder;
            let supplements = Supplements { by: groups.by, ..extras.into() };
            let job = Evaluate { model: model.path, sheet, output, supplements, encoder: model.encoder };
            show_results(&job.run_targets(context)?, terminal);
        }
        Command::Adapt { model, sheet, output, extras, groups, one_patient_per_row, overwrite } => {
            let output = output.folder;
            let supplements = Supplements { by: groups.by, ..extras.into() };
            let job = Adapt {
                model: model.path,
                sheet,
                output,
                supplements,
                encoder: model.encoder,
                one_patient_per_row,
                overwrite,
            };
            show_assessment(&job.run(context)?, terminal);
        }
        Command::Calibrate { model, output, error_rate, confidence, sensitivity, specificity, positive, overwrite } => {
            let screen = sensitivity.map(ScreenGoal::Sensitivity).or(specificity.map(ScreenGoal::Specificity));
            let job = Calibrate { model, output: output.folder, error_rate, confidence, screen, positive, overwrite };
            terminal.result(wording::description(&job.run(context)?));
        }
        Command::Diagnose { model, inputs, output, then, specimen, json, budget, markers, layer, seed, extras } => {
            let inputs = inputs.paths;
            let supplements = seed.with(extras);
            let job = Diagnose {
                model: model.path,
                inputs,
                output,
                then,
                specimen,
                budget,
                markers,
                layer,
                supplements,
                encoder: model.encoder,
            };
            let describe = |diagnosis| {
                if json {
                    serde_json::to_string(&diagnosis).expect("a diagnosis is plain data")
                } else {
                    wording::diagnosis(&diagnosis)
                }
            };
            let patients = job.run_by_patient(context, |diagnosis| show_case(diagnosis.map(describe), terminal))?;
            // Each line of JSON is a case, which programs rely on.
            if !json {
                patients.iter().for_each(|patient| terminal.result(wording::patient(patient)));
            }
        }
        Command::Embed { inputs, output, recipe, scale, seed, layout, coords, cluster } => {
            let supplements = seed.with(scale);
            let job = Embed {
                inputs: inputs.paths,
                output: output.folder,
                recipe: recipe.load(&supplements)?,
                supplements,
                layout,
                coords,
            };
            cluster.embed(&job, program, context, show_tiled)?;
        }
        Command::Sheet { folder, table, patient, output, overwrite } => {
            make_sheet(&MakeSheet { folder, table, patient, output, overwrite }, context, terminal)?;
        }
        Command::Tile { inputs, output, recipe, scale, seed, annotations, images } => {
            let supplements = seed.with(scale);
            let recipe = recipe.load(&supplements)?;
            Tile { inputs: inputs.paths, output: output.folder, recipe, supplements, annotations, images }
                .run(context, show_tiled)?;
        }
        Command::Compare { runs, output } => {
            terminal.result(wording::comparison(&Compare { runs, output: output.folder }.run()?))
        }
        Command::Score { table, output, recipe, overrides, groups } => {
            let recipe = recipe.map(|name| Recipe::load(&name, &overrides)).transpose()?;
            show_assessment(&Score { table, output: output.folder, recipe, by: groups.by }.run()?, terminal);
        }
        Command::Export { source, output, recipe, overrides, encoder, portable, overwrite } => {
            let recipe = recipe.or_else(|| (!overrides.is_empty()).then(|| "biopsy".into()));
            let recipe = recipe.map(|name| Recipe::load(&name, &overrides)).transpose()?;
            let job = Export { source, output, recipe, encoder, portable, overwrite };
            let contents = job.run(context)?;
            terminal.result(format_args!("Wrote {}. {contents}", job.output.display()));
        }
        Command::Inspect { path, json, scale } => {
            let found = lungscope::inspect(&path, scale.slide_mpp, context)?;
            terminal.result(if json { serde_json::json!(found).to_string() } else { wording::description(&found) });
        }
        Command::Serve(serve) => serve.run(context, terminal)?,
        Command::Recipes { name: Some(name) } => terminal.result(Recipe::built_in(&name)?.trim_end()),
        Command::Recipes { name: None } => {
            for (name, _) in BUILT_IN {
                terminal.result(format_args!("{name:<23}{}", Recipe::load(name, &[])?.description));
            }
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "lungscope", &mut script);
            terminal.result(String::from_utf8_lossy(&script).trim_end());
        }
        Command::Task { folder, index } => lungscope::run_task(&folder, index, context)?,
        Command::Probe { plan } => terminal.result(format_args!("\n{}", lungscope::probe(plan.as_deref()))),
        Command::Doctor(doctor) => doctor.run(context, terminal)?,
    }
    Ok(())
}

fn make_sheet(job: &MakeSheet, context: &Context, terminal: &Terminal) -> Result<()> {
    let made = job.run(context)?;
    made.failures.iter().for_each(|error| terminal.failure(error));
    for (label, cases) in &made.labels {
        let label = if label.is_empty() { "without a label" } else { label };
        terminal.result(format_args!("{cases:>7}  {label}"));
    }
    terminal.result(format_args!("Sheet: {}", job.output.display()));
    Ok(())
}

fn show_demo(results: &DemoResults, terminal: &Terminal) {
    terminal.result("These cases are synthetic: the metrics show only that the program runs.\n");
    show_assessment(&results.training, terminal);
    show_assessment(&results.evaluation, terminal);
    terminal.result(wording::diagnosis(&results.diagnosis));
}

fn show_results(results: &Results, terminal: &Terminal) {
    match results {
        Results::One(assessment) => show_assessment(assessment, terminal),
        Results::Several(results) => {
            results.targets.iter().for_each(|(_, assessment)| show_assessment(assessment, terminal));
            terminal.result(wording::targets(results));
        }
    }
}

fn show_assessment(assessment: &Assessment, terminal: &Terminal) {
    assessment.failures.iter().for_each(|error| terminal.failure(error));
    if let Some(report) = &assessment.regression {
        return terminal.result(wording::regression(report, &assessment.report_path));
    }
    let left_out = assessment.report.left_out.len() - assessment.failures.len();
    if left_out > 0 {
        terminal
            .message(format_args!("note: the overall metrics leave out {left_out} of the cases; the report says why"));
    }
    terminal.result(wording::assessment(assessment));
}

fn show_case(text: Result<String>, terminal: &Terminal) {
    match text {
        Ok(text) => terminal.result(text),
        Err(error) => terminal.failure(&error),
    }
}
