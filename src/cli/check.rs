//! `topo check`.

use std::path::PathBuf;

use clap::Args;

use super::destination::{Destination, status_after_write};
use super::live::{self, LiveArgs};
use super::source::{self, Input, Source};
use super::status::{CliError, Result, Status};
use super::{cluster, fleet, output, values};
use crate::answers::check::{Allowance, Checked, Code, Expectation, Policy, Report, Standing};
use crate::answers::fleet::{Assessment, Roster, Summary, Survey};
use crate::probe::{Depth, Scope};
use crate::render::pages::{Format, Provenance};
use crate::snapshot::{Capability, Snapshot};
use crate::topology::Topology;
use crate::util::words;
use crate::{Error, import};

const FORMATS: &[Format] = &[
    Format::Table,
    Format::Markdown,
    Format::Json,
    Format::Junit,
    Format::Line,
    Format::Prometheus,
];

#[derive(Args)]
pub(super) struct CheckArgs {
    /// Check files instead of this machine. With a folder or several files, each file counts as one
    /// node of a fleet. You can also give the log of a job, as one file or as one file for each
    /// node
    #[arg(value_name = "FILE", conflicts_with_all = ["save", "LiveArgs"])]
    files: Vec<PathBuf>,
    /// Check only these GPUs: indices, bus ids or UUIDs, separated by commas [default: those of
    /// CUDA_VISIBLE_DEVICES, or else all]
    #[arg(short, long, value_name = "GPUS", value_delimiter = ',')]
    id: Vec<String>,
    /// Skip the live test: create no CUDA context and move no data. Only show what the driver
    /// claims, CUDA's performance ranks and the findings
    #[arg(long)]
    no_live: bool,
    #[command(flatten)]
    live: LiveArgs,
    /// Also test NCCL between nodes. Start topo once on each node, with srun, mpirun or torchrun.
    /// The nodes find each other through this shared folder, and save their snapshots in it
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["files", "save", "no_live"], value_hint = clap::ValueHint::DirPath)]
    cluster: Option<PathBuf>,
    /// Also save a snapshot with the results, which `topo check --from FILE` can read later. If
    /// FILE is -, the snapshot goes to stdout and the report to stderr
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Leave the host name, UUIDs and other identifying details out of the report and the saved
    /// snapshot
    #[arg(long, conflicts_with = "cluster")]
    anonymous: bool,
    /// Fail unless the machine has what you expect. Separate the items with commas: gpus=8, nics=8,
    /// ports=8 (RDMA ports that are up), nvlinks=18 (for each GPU), pcie=gen5x16 (for each GPU),
    /// driver=580, busbw=400 (the minimum GB/s of NCCL's all-reduce). For a fleet, also nodes=18
    /// and domain=72 (GPUs in each NVLink domain)
    #[arg(long, value_name = "COUNTS")]
    expect: Option<Expectation>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Do not fail on this finding, such as acs-redirect. Add a device to allow it only there, such
    /// as nic-down:mlx5_3. You can repeat this option
    #[arg(long, value_name = "CODE[:DEVICE]", value_delimiter = ',', value_parser = allowance)]
    allow: Vec<Allowance>,
    /// List what the driver claims and what each test found for every pair, and show all fixes for
    /// every finding
    #[arg(short, long)]
    verbose: bool,
    /// How to print the report
    #[arg(long, default_value = "table", value_parser = values::format(FORMATS))]
    format: Format,
    /// Write the report to this file, which is replaced atomically. If the check cannot run, the
    /// file says so
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

fn allowance(text: &str) -> std::result::Result<Allowance, String> {
    let (name, device) =
        text.split_once(':').map_or((text, None), |(name, device)| (name, Some(device.into())));
    let code = Code::named(name).ok_or_else(|| {
        let mut codes = Code::ALL.iter().map(|code| code.name());
        let hint =
            codes.find(|code| code.contains(name)).map(|code| format!(" (did you mean {code}?)"));
        format!(
            "no finding has the code {name:?}{}; `topo explain` lists all codes",
            hint.unwrap_or_default()
        )
    })?;
    Ok(Allowance { code, device })
}

pub(super) fn run(source: &Source, args: &CheckArgs) -> Result {
    let destination = Destination::new(args.format, args.output.as_deref(), args.save.as_deref())?;
    let is_default = matches!(source.input, Input::Machine { is_default: true, .. });
    let deliver = |survey: Result<Survey>| {
        let survey = survey.inspect_err(|error| destination.deliver_failure(error))?;
        destination.deliver(&survey, &provenance_of(&survey))
    };
    let of_files =
        |roster: Result<Roster>| deliver(roster.and_then(|roster| survey_files(roster, args)));
    if let Some(folder) = &args.cluster {
        let test = args.live.test().gpus(&args.id).nccl(true);
        // A node whose only problem is its NCCL setup still joins the cluster test, because it can
        // help to find a setting that works for all nodes.
        let passes = |topology: &Topology<'_>| {
            args.judge(topology, &Expectation { busbw: None, ..args.expected_of_a_node() })
                .is_ok_and(|mut checked| {
                    checked.policy.allowed.extend(
                        [Code::NcclFails, Code::NcclSlow]
                            .map(|code| Allowance { code, device: None }),
                    );
                    checked.standing() == Standing::Passed
                })
        };
        // Only the node that writes the report may touch the report's file. A node that left the
        // test early returns its error without writing there.
        return cluster::take_part(source, folder, &test, passes)?
            .map_or(Ok(Status::Fine), |roster| of_files(Ok(roster)));
    }
    // The log files of a job's nodes describe one run, so they are read together and not as a
    // fleet.
    let listed = (args.files.len() > 1 || args.files.iter().any(|file| file.is_dir()))
        .then(|| fleet::roster(&args.files));
    let logs = listed
        .iter()
        .flatten()
        .map(Roster::files)
        .find(|files| files.iter().take(4).any(|file| import::is_job_log(file)));
    let files: &[PathBuf] = match (&args.files[..], &source.input) {
        ([], Input::Files(files)) => files,
        ([], _) => return check_one(source, gather(source, args), args, &destination),
        _ if !is_default => {
            return Err(CliError::usage(
                "give either files to check, or one of --from, --example, --sysroot and \
                 --no-driver, but not both",
            ));
        }
        _ => match logs {
            Some(files) => files,
            None => match listed {
                Some(roster) => return of_files(roster),
                None => &args.files,
            },
        },
    };
    let source = Source { input: Input::Files(files.into()), ..*source };
    let machine = match import::machines(files) {
        Ok(hosts) if hosts.len() > 1 => return deliver(survey_hosts(hosts, args)),
        hosts => hosts.and_then(|mut hosts| hosts.remove(0).1),
    };
    let snapshot = machine.and_then(|machine| args.narrowed(source::with_warnings(machine)));
    let snapshot = snapshot.map_err(CliError::from).and_then(|machine| source.with_a_tree(machine));
    check_one(&source, snapshot, args, &destination)
}

fn check_one(
    source: &Source,
    snapshot: Result<Snapshot>,
    args: &CheckArgs,
    destination: &Destination<'_>,
) -> Result {
    let failed = |error: &CliError| destination.deliver_failure(error);
    let snapshot = snapshot.inspect_err(failed)?;
    snapshot.validate().map_err(CliError::from).inspect_err(failed)?;
    let snapshot = if args.anonymous { snapshot.anonymous() } else { snapshot };
    let topology = Topology::of_any(&snapshot);
    let expected = args.expect.clone().unwrap_or_default();
    let mut answer =
        args.judge(&topology, &expected).map_err(CliError::from).inspect_err(failed)?;
    if !matches!(source.input, Input::Machine { drivers: true, .. }) {
        answer.report.unknowns.extend(args.live.missing_from(&snapshot));
    }

    // Try to write both the snapshot and the report, even if one of the writes fails.
    let saved =
        args.save.as_deref().map_or(Ok(()), |path| output::write(Some(path), snapshot.to_json()));
    let status = destination.deliver(&answer, &source.provenance_of_check(&topology))?;
    status_after_write(status, saved)
}

fn survey_files(mut roster: Roster, args: &CheckArgs) -> Result<Survey> {
    let mut summary = Summary::default();
    fleet::read(
        &mut roster,
        |snapshot| args.assess(snapshot),
        |batch| {
            batch.into_iter().for_each(|(node, assessment)| summary.add(node, assessment));
        },
    )?;
    Ok(args.survey(summary, roster))
}

fn survey_hosts(hosts: Vec<import::NamedHost>, args: &CheckArgs) -> Result<Survey> {
    if args.save.is_some() {
        return Err(CliError::usage(
            "the input describes several hosts, but --save can store only one machine",
        ));
    }
    let mut roster = Roster::of_hosts(hosts.iter().map(|(name, _)| name.clone()));
    let mut summary = Summary::default();
    for (node, (_, machine)) in hosts.into_iter().enumerate() {
        match machine.and_then(|machine| args.assess(machine)) {
            Ok(assessment) => summary.add(node, assessment),
            Err(error) => roster.set_unreadable(node, error.to_string()),
        }
    }
    Ok(args.survey(summary, roster))
}

fn provenance_of(survey: &Survey) -> Provenance {
    let modelled = survey.summary.modelled > 0;
    let nodes = words::count(survey.summary.modelled, "node");
    let sentence = modelled.then(|| format!("Modelled, not measured on hardware: {nodes}."));
    Provenance { modelled, sentence }
}

impl CheckArgs {
    fn expected_of_a_node(&self) -> Expectation {
        Expectation { nodes: None, domain: None, ..self.expect.clone().unwrap_or_default() }
    }

    fn policy(&self) -> Policy {
        Policy { strict: self.strict, allowed: self.allow.clone() }
    }

    fn judge<'a>(
        &self,
        topology: &'a Topology<'a>,
        expected: &Expectation,
    ) -> std::result::Result<Checked<'a>, Error> {
        // If `--expect` asks for GPUs, a machine without any is a fault to report, not an error.
        if topology.gpus().is_empty()
            && expected.gpus <= Some(0)
            && topology.snapshot.origin.has_sysfs()
        {
            return Err(Error::NoGpu);
        }
        topology.ensure_pairs_fit()?;
        let policy = self.policy();
        Ok(Checked {
            topology,
            report: Report::expecting(topology, expected),
            policy,
            verbose: self.verbose,
        })
    }

    /// Checks one node of a fleet.
    fn assess(&self, snapshot: Snapshot) -> std::result::Result<Assessment, Error> {
        let snapshot = self.narrowed(snapshot)?;
        let snapshot = if self.anonymous { snapshot.anonymous() } else { snapshot };
        let topology = Topology::of_any(&snapshot);
        match self.judge(&topology, &self.expected_of_a_node()) {
            Err(Error::NoGpu) => Ok(Assessment::without_gpus(&topology)),
            checked => checked.map(Assessment::new),
        }
    }

    fn survey(&self, summary: Summary, roster: Roster) -> Survey {
        let roster = if self.anonymous { roster.anonymous() } else { roster };
        let expected = self.expect.clone().unwrap_or_default();
        Survey::new(summary, roster, &expected, self.policy(), self.verbose)
    }

    /// Applies `--id` and `--no-live` to a machine that has been read already.
    fn narrowed(&self, mut snapshot: Snapshot) -> std::result::Result<Snapshot, Error> {
        if !self.id.is_empty() {
            snapshot.selected = Topology::of_any(&snapshot).selection(&self.id)?;
        }
        if self.no_live {
            snapshot.forget_live_test();
        }
        Ok(snapshot)
    }
}

fn gather(source: &Source, args: &CheckArgs) -> Result<Snapshot> {
    let p2p = if args.save.is_some() {
        Capability::ALL.into()
    } else {
        vec![Capability::Read, Capability::Write]
    };
    let scope = Scope { p2p, ..Scope::of(Depth::Health) };
    if let Input::Machine { probe, drivers: true, .. } = &source.input {
        let test = args.live.test().gpus(&args.id).claims_only(args.no_live);
        return Ok(source::with_warnings(live::watch(probe.clone(), |probe| {
            probe.test_within(&test, &scope)
        })?));
    }
    Ok(args.narrowed(source.snapshot(&scope)?)?)
}
