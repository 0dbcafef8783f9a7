//! The command line. `--help`, the man pages and the completions are all made from it.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueHint};

use super::smi::SmiFlags;
use super::source::{Files, SourceArgs};
use super::{check, compare, diff, nccl, pick, show, values};
use crate::render::pages::Format;

const STATUSES: &str = "\
Exit status: 0 means that nothing is wrong, 1 that a fault or a difference was found, 2 wrong usage or unreadable input, and 3 that the answer is incomplete or not available here.

If you have no GPU, try `topo --example nvswitch` or `topo check --example seven-gpu-acs`.";

/// Shows how a machine's GPUs are connected, and tests that peer access really moves the data.
/// Without a command, topo prints the matrix of connections. It never changes a setting of the
/// machine.
#[derive(Parser)]
#[command(name = "topo", version, after_help = STATUSES, max_term_width = 100)]
#[command(subcommand_precedence_over_arg = true)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub(super) command: Option<Command>,

    #[command(flatten)]
    pub(super) files: Files,

    /// How to print the matrix [default: table]
    #[arg(long, conflicts_with = "query", value_parser = values::format(values::PAGES))]
    pub(super) format: Option<Format>,

    #[command(flatten)]
    pub(super) smi: SmiFlags,

    #[command(flatten)]
    pub(super) source: SourceArgs,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Command {
    /// Test that data moves correctly between GPUs, and report faults with their causes and fixes
    ///
    /// For each pair of GPUs, the report shows how they are connected, whether CUDA claims peer
    /// access, CUDA's performance rank, and the result of a live test that moves data and checks
    /// it. Broken peer access has frozen whole machines. If you suspect a machine, move its jobs
    /// away (drain it) first.
    Check(Box<check::CheckArgs>),
    /// Show NUMA nodes, host bridges, switches and devices as a tree
    Tree {
        #[command(flatten)]
        files: Files,
        /// Also show the branches that have no GPU or RDMA NIC
        #[arg(long)]
        all: bool,
    },
    /// Show the route between two devices, hop by hop, and explain its label
    Path {
        /// The first device: GPUn, NICn, a GPU index, a PCI bus id, a UUID or an RDMA name
        #[arg(value_name = "DEVICE")]
        first: String,
        /// The second device
        #[arg(value_name = "OTHER")]
        second: String,
        #[command(flatten)]
        files: Files,
        /// How to print the route
        #[arg(long, default_value = "table", value_parser = values::format(values::PAGES))]
        format: Format,
    },
    /// Write the topology as a DOT graph, or draw it with Graphviz
    Graph(show::GraphArgs),
    /// Choose the N best-connected GPUs, with their CPUs and NICs
    Pick(pick::PickArgs),
    /// Predict how NCCL will send data between each pair of GPUs, and advise on its settings
    ///
    /// The prediction takes NCCL's environment variables, nccl.conf and its topology file into
    /// account. Given the results of a check, it also recommends the least restrictive settings
    /// under which NCCL avoids every pair that failed.
    Nccl(nccl::NcclArgs),
    /// Compare topo's matrix with that of nvidia-smi, cell by cell
    Compare(compare::CompareArgs),
    /// Save everything that sysfs and the driver report about this machine, as JSON
    Snapshot {
        #[command(flatten)]
        files: Files,
        /// Write to this file. It is replaced atomically, so it is never left half written
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Leave out the host name, UUIDs, serial numbers and names of processes, for a bug report
        #[arg(long)]
        anonymous: bool,
    },
    /// Show what changed since a snapshot, or which nodes differ from the others
    Diff(diff::DiffArgs),
    /// Explain a finding: what it means, why it matters and how to fix it
    Explain {
        /// The finding's code from a report, such as acs-redirect [default: list all codes]
        #[arg(hide_possible_values = true, value_parser = super::explain::code())]
        code: Option<crate::answers::check::Code>,
        /// How to print the explanation
        #[arg(long, default_value = "table", value_parser = values::format(&[Format::Table, Format::Markdown]))]
        format: Format,
    },
    /// List the built-in example machines
    Examples,
    /// Print the completion script for a shell
    Completions {
        /// The shell that will load the script
        shell: clap_complete::Shell,
    },
    /// Write the man pages
    Man {
        /// The folder to write them to
        #[arg(value_hint = ValueHint::DirPath)]
        folder: PathBuf,
    },
}

/// Replaces `nvidia-smi`'s single-dash flags, such as `-nvme`, with long flags. clap would read
/// each of them as several short flags.
pub(super) fn with_long_flags(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    const WORDS: [(&str, &str); 8] = [
        ("-mp", "--matrix_pci"),
        ("-nvme", "--matrix_nvme"),
        ("-gpu", "--gpu"),
        ("-nic", "--nic"),
        ("-cpu", "--cpu-affinity"),
        ("-all", "--all-devices"),
        ("-p2p", "--p2pstatus"),
        ("-gnid", "--gpu-numa-id"),
    ];
    let mut in_flags = true;
    let spell = |argument: OsString| -> OsString {
        in_flags &= argument != "--";
        let text = argument.to_str().unwrap_or_default();
        let (flag, value) = text.split_at(text.find('=').unwrap_or(text.len()));
        match WORDS.iter().find(|(word, _)| *word == flag) {
            Some((_, long)) if in_flags => format!("{long}{value}").into(),
            _ => argument,
        }
    };
    arguments.map(spell).collect()
}

/// Moves every `--from` to the front. If a global flag is given both before and after the command's
/// name, clap keeps only the values after it.
pub(super) fn with_files_first(arguments: Vec<OsString>) -> Vec<OsString> {
    let mut arguments = arguments.into_iter().peekable();
    let (mut first, mut rest) = (Vec::from_iter(arguments.next()), Vec::new());
    while let Some(argument) = arguments.next_if(|argument| argument != "--") {
        if argument.as_encoded_bytes().starts_with(b"--from=") {
            first.push(argument);
        } else if argument == "--from" && arguments.peek().is_some() {
            first.extend([argument].into_iter().chain(arguments.next()));
        } else {
            rest.push(argument);
        }
    }
    first.into_iter().chain(rest).chain(arguments).collect()
}
