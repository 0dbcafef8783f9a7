//! Settings that get NCCL round a failure: the usual ones, and what each of them costs.

use itertools::Itertools;

use crate::snapshot::NcclSetting;

/// A variable that turns off a part of NCCL.
pub(crate) struct Switch {
    pub(crate) name: &'static str,
    pub(crate) value: &'static str,
    pub(crate) cost: &'static str,
    /// For one that breaks or cripples a job on several nodes: what to repair instead.
    pub(crate) real_fix: Option<&'static str>,
}

const RDMA: &str = "NCCL passed without RDMA, so the fault is in the NICs or their drivers. Check them \
    with `ibv_devinfo`, and see that `ulimit -l` is unlimited.";

/// From the one that costs least.
pub(crate) const SWITCHES: [Switch; 11] = [
    switch(
        "NCCL_NVLS_ENABLE",
        "0",
        "It turns off NVLink multicast, so large all-reduces are slower.",
    ),
    switch(
        "NCCL_CUMEM_HOST_ENABLE",
        "0",
        "It makes NCCL keep its host buffers in /dev/shm, and costs no speed.",
    ),
    switch(
        "NCCL_CUMEM_ENABLE",
        "0",
        "It turns off what needs cuMem, such as NVLink between nodes.",
    ),
    switch(
        "NCCL_NET_GDR_LEVEL",
        "LOC",
        "It sends the NICs' data through host memory, which is slower.",
    ),
    switch(
        "NCCL_P2P_LEVEL",
        "PXB",
        "It sends data through host memory unless two GPUs share a PCIe switch.",
    ),
    switch(
        "NCCL_P2P_LEVEL",
        "NVL",
        "It sends data through host memory unless two GPUs have NVLink.",
    ),
    Switch {
        real_fix: Some(RDMA),
        ..switch(
            "NCCL_IB_DISABLE",
            "1",
            "It turns off RDMA, so a job on several nodes would crawl.",
        )
    },
    // A network plugin ignores NCCL_IB_DISABLE.
    Switch {
        real_fix: Some(RDMA),
        ..switch(
            "NCCL_NET",
            "Socket",
            "It uses TCP instead of RDMA, so a job on several nodes would crawl.",
        )
    },
    Switch {
        real_fix: Some(
            "NCCL passed on loopback, so it had chosen a network interface that does not work. Set \
             NCCL_SOCKET_IFNAME to one by which the nodes reach each other. `ip -br addr` lists them.",
        ),
        ..switch(
            "NCCL_SOCKET_IFNAME",
            "lo",
            "It keeps NCCL on loopback, so a job on several nodes would not start.",
        )
    },
    switch(
        "NCCL_SHM_DISABLE",
        "1",
        "It sends the data of GPUs without peer access through the network, which is slower.",
    ),
    switch(
        "NCCL_P2P_DISABLE",
        "1",
        "It turns off all direct transfers between GPUs, NVLink too, so the job is much slower.",
    ),
];

const fn switch(name: &'static str, value: &'static str, cost: &'static str) -> Switch {
    Switch { name, value, cost, real_fix: None }
}

impl Switch {
    /// Those that a setting has.
    pub(crate) fn among(setting: &NcclSetting) -> impl Iterator<Item = &'static Self> {
        let value = |switch: &Self| setting.get(switch.name).and_then(Option::as_deref);
        SWITCHES.iter().filter(move |switch| value(switch) == Some(switch.value))
    }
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
        .filter_map(|(name, value)| Some(format!("{name}={}", value.as_ref()?)))
        .join(" ");
    let commands = [("unset", unset), ("export", set)].into_iter();
    commands
        .filter(|(_, rest)| !rest.is_empty())
        .map(|(verb, rest)| format!("{verb} {rest}"))
        .join("; ")
}
