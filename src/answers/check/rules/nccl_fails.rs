//! The rule `nccl-fails`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "nccl-fails",
    severity: Severity::Fault,
    tests: &[
        Test::Host(nccl_fails),
        Test::Host(wrong_in_benchmark),
        Test::Doubt(nccl_in_doubt),
        Test::Doubt(benchmark_in_doubt),
    ],
    summary: "NCCL fails, hangs or gives wrong results.",
    meaning: "NCCL is the library that jobs use to exchange data between GPUs. It failed in `topo \
              check --nccl`, or a job's log contains one of its known errors. The report quotes \
              the message and gives its usual cause.",
    why: "A job with the same NCCL library and the same environment variables fails in the same \
          way, even if the hardware is healthy.",
    fix: "Follow the fix in the report. `topo check --nccl` also searches for an environment \
          variable with which NCCL passes, and gives the disadvantage of setting it.",
    without_root: "Most workarounds are environment variables, and you can install another \
                   version of NCCL with pip. Neither needs root.",
};

fn nccl_fails(case: &Case<'_>) -> Option<Finding> {
    let test = case.report.nccl_test.known()?;
    let (first, later) = test.runs.split_first()?;
    let failed = first.most_informative_ranks().collect_vec();
    let how = match first.ending() {
        Ending::Failed(failure) => failure.to_string(),
        Ending::Wrong { gpu, words } => {
            format!(
                "{} on {}",
                words::count(*words as usize, "wrong word"),
                case.name(&[*gpu].into())
            )
        }
        _ => return None,
    };
    // The rank that reads wrong data need not be the one that sent it.
    let is_singled_out =
        failed.len() < first.ranks.len() && matches!(first.ending(), Ending::Failed(_));
    let blamed = if is_singled_out { failed.clone() } else { first.ranks.iter().collect() };
    let who = if is_singled_out { who_failed(case, &failed) } else { String::new() };
    let known = Message::among(first.log_lines());
    let cause = known.map(|message| format!(" {}", message.cause)).unwrap_or_default();
    let step = failed[0].step.map(|step| format!(" in its {step}")).unwrap_or_default();
    let summary = format!("NCCL fails{step}: {how}.{who}{cause}");
    let mut finding = Finding::new(Code::NcclFails, summary)
        .blaming(blamed.iter().filter_map(|rank| rank.gpu))
        .because([format!("The NCCL library is {}.", test.library)])
        .because(first.log_lines().map(|line| format!("NCCL says: {}", line.text)));
    finding.ranks.extend(failed.iter().filter(|_| is_singled_out).filter_map(|rank| rank.number));

    let best = test.best().map(|run| &run.setting);
    let is_own_variable = best.is_some_and(|it| !it.is_empty() && it.values().all(Option::is_none));
    let repairs = best.into_iter().flat_map(Switch::among).filter_map(|switch| switch.real_fix);
    if let Some(fix) = known.map(|message| message.fix).into_iter().chain(repairs).next()
        && !is_own_variable
    {
        finding = finding.advise(Remedy::Lasting, fix);
    }
    Some(match best {
        Some(setting) if setting.is_empty() => finding
            .because(["NCCL passed when it ran again, so the failure is intermittent.".into()])
            .advise(Remedy::Next, "Try to reproduce the failure under load:")
            .run("topo check --soak 10m"),
        Some(setting) if is_own_variable => finding
            .advise(
                Remedy::Lasting,
                "NCCL passed without this variable, so remove it from the job's environment.",
            )
            .run(setting::command(setting)),
        Some(setting) => with_setting(case, finding, setting),
        None if later.iter().any(Run::passed) => finding.advise(
            Remedy::Next,
            "NCCL passed with a group of settings, but the search ended before it found which of \
             them is needed. Run the check again.",
        ),
        None => {
            let tried = later.iter().filter(|run| run.ending().is_fault());
            let tried = non_empty(tried.map(|run| setting::in_words(&run.setting)));
            finding
                .because(tried.map(|tried| {
                    format!("NCCL also failed with each of these settings: {}.", tried.join("; "))
                }))
                .advise(
                    Remedy::Next,
                    "Try another version of NCCL. Pass its path with --nccl-library.",
                )
        }
    })
}

/// A sentence that names the ranks that failed first, after a leading space: ` Rank 1 (GPU1)
/// stopped, and the others waited for it.`
fn who_failed(case: &Case<'_>, ranks: &[&Rank]) -> String {
    let numbers = words::list(ranks.iter().filter_map(|rank| rank.number));
    let gpus = case.name(&ranks.iter().filter_map(|rank| rank.gpu).collect());
    let (noun, pronoun) = if ranks.len() == 1 { ("Rank", "it") } else { ("Ranks", "them") };
    match ranks[0].ending {
        Ending::Failed(Failure::Hang { .. }) => {
            format!(" {noun} {numbers} ({gpus}) stopped, and the others waited for {pronoun}.")
        }
        _ => format!(" {noun} {numbers} ({gpus}) failed first."),
    }
}

fn with_setting(case: &Case<'_>, finding: Finding, setting: &NcclSetting) -> Finding {
    let costs = Switch::among(setting).map(|switch| format!(" {}", switch.cost)).join("");
    let finding = if Switch::among(setting).any(|switch| switch.real_fix.is_some()) {
        let text = format!(
            "NCCL passed with this setting. Use it only for jobs that run on this machine \
             alone.{costs}"
        );
        finding.advise(Remedy::Workaround, text)
    } else {
        finding.advise(Remedy::Now, format!("Use this setting, with which NCCL passed.{costs}"))
    };
    finding.run_in_job(setting::command(setting), case.report.nccl.breaks_vllm)
}

/// Finds wrong values in the rows of nccl-tests. Its last lines report them too, but a pasted text
/// may not include those lines.
fn wrong_in_benchmark(case: &Case<'_>) -> Option<Finding> {
    let log =
        case.log.as_ref().filter(|log| log.root().is_none_or(|root| root.kind > Kind::Cause))?;
    let wrong =
        log.run.timings.iter().filter_map(|timing| timing.wrong).find(|&wrong| wrong > 0)?;
    let known = Message::of("Out of bounds values : FAILED")?;
    let summary = format!(
        "nccl-tests counted {}. {}",
        words::count(wrong as usize, "wrong value"),
        known.cause
    );
    Some(Finding::new(Code::NcclFails, summary).advise(Remedy::Lasting, known.fix))
}

fn benchmark_in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let timings = &case.log.as_ref().filter(|log| log.root().is_none())?.run.timings;
    let text = if timings.iter().any(|timing| timing.rates.is_empty()) {
        "nccl-tests printed its table header but no results, so it hung or the text is cut off. \
         Between GPUs on PCIe, the usual cause of such a hang is ACS or the IOMMU. Run `sudo topo \
         check` to check both"
    } else if timings.iter().any(|timing| !timing.finished) {
        "the output of nccl-tests stops before its last line, so it hung or the text is cut off"
    } else if timings.iter().any(|timing| timing.ranks == 1) {
        "nccl-tests ran with one rank, so it sent no data. Give it more GPUs with -g, or build it \
         with MPI=1 to use it with mpirun or srun"
    } else {
        return None;
    };
    Some(Unknown::gap("benchmark", text))
}

fn nccl_in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let why = match &case.report.nccl_test {
        Fact::Unreadable(error) => &error.reason,
        test => match test.known()?.runs.first()?.ending() {
            Ending::Skipped(skip) => &skip.detail,
            _ => return None,
        },
    };
    Some(Unknown::gap("nccl", format!("NCCL could not be tested: {why}")))
}
