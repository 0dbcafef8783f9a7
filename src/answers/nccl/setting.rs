//! The usual settings that work around an NCCL failure, and what each of them costs.

use std::sync::LazyLock;

use itertools::Itertools;

use crate::snapshot::NcclSetting;
use crate::util::table;

/// A variable that turns off a part of NCCL.
pub(crate) struct Switch {
    pub(crate) name: &'static str,
    pub(crate) value: &'static str,
    pub(crate) cost: &'static str,
    /// What to repair instead, if the variable breaks or greatly slows a job on several nodes.
    pub(crate) real_fix: Option<&'static str>,
}

/// All the switches, the least costly first.
pub(crate) static SWITCHES: LazyLock<Vec<Switch>> = LazyLock::new(|| {
    let rows = table::rows(include_str!("../../../data/switches.tsv"));
    rows.map(|[name, value, cost, fix]| Switch { name, value, cost, real_fix: table::cell(fix) })
        .collect()
});

impl Switch {
    /// The switches that are part of a setting.
    pub(crate) fn among(setting: &NcclSetting) -> impl Iterator<Item = &'static Self> {
        let value = |switch: &Self| setting.get(switch.name).and_then(Option::as_deref);
        SWITCHES.iter().filter(move |switch| value(switch) == Some(switch.value))
    }
}

/// What a setting costs, in sentences. Most choices of an interface or a NIC cost nothing.
pub(crate) fn cost(setting: &NcclSetting) -> String {
    let between_nodes =
        setting.iter().filter(|(_, value)| value.is_some()).filter_map(|(name, _)| {
            match name.as_str() {
                "NCCL_CROSS_NIC" => Some(
                    "It makes each NCCL ring use the same NIC on every node, which can slow down \
                     jobs that use only some GPUs of a node.",
                ),
                "NCCL_DMABUF_ENABLE" => {
                    Some("GPUDirect RDMA then needs the kernel module nvidia-peermem.")
                }
                "NCCL_MNNVL_ENABLE" => {
                    Some("It sends the data between nodes through the NICs, and not over NVLink.")
                }
                _ => None,
            }
        });
    Switch::among(setting)
        .map(|switch| switch.cost)
        .chain(between_nodes)
        .map(|cost| format!(" {cost}"))
        .join("")
}

/// A setting with more variables.
pub(crate) fn with<'s>(
    setting: &NcclSetting,
    more: impl IntoIterator<Item = (&'s str, &'s str)>,
) -> NcclSetting {
    let more = more.into_iter().map(|(name, value)| (name.into(), Some(value.into())));
    setting.clone().into_iter().chain(more).collect()
}

/// `NCCL_NET unset NCCL_SHM_DISABLE=1`.
pub(crate) fn in_words(setting: &NcclSetting) -> String {
    let one = |(name, value): (&String, &Option<String>)| match value {
        Some(value) => format!("{name}={value}"),
        None => format!("{name} unset"),
    };
    setting.iter().map(one).join(", ")
}

/// `unset NCCL_NET; export NCCL_SHM_DISABLE=1`.
pub(crate) fn command(setting: &NcclSetting) -> String {
    let unset = setting.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name).join(" ");
    let set = setting
        .iter()
        .filter_map(|(name, value)| {
            let value = value.as_ref()?;
            // zsh would expand a word that starts with `=`.
            Some(if value.starts_with('=') {
                format!("{name}='{value}'")
            } else {
                format!("{name}={value}")
            })
        })
        .join(" ");
    let commands = [("unset", unset), ("export", set)].into_iter();
    commands
        .filter(|(_, rest)| !rest.is_empty())
        .map(|(verb, rest)| format!("{verb} {rest}"))
        .join("; ")
}
