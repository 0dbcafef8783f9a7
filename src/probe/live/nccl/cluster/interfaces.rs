//! This machine's network interfaces. NCCL chooses one of them for its bootstrap connections.

use std::fs;

use itertools::Itertools;

use crate::snapshot::Interface;

/// The interfaces that NCCL has logged, with its chosen one first, followed by the others that have
/// an IPv4 address. The MTU of each is filled in.
pub(crate) fn interfaces(named: &[Interface]) -> Vec<Interface> {
    /// A limit is needed because a host has one interface for each of its containers.
    const MOST: usize = 16;
    let found = if_addrs::get_if_addrs()
        .unwrap_or_default()
        .into_iter()
        .filter(|one| one.ip().is_ipv4() && one.is_oper_up());
    let others =
        found.map(|one| Interface { address: one.ip().to_string(), name: one.name, mtu: None });
    let is_plain = |one: &Interface| {
        one.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let all = named.iter().cloned().chain(others.filter(|one| !named.is_empty() && is_plain(one)));
    let mtu = |name: &str| {
        fs::read_to_string(format!("/sys/class/net/{name}/mtu")).ok()?.trim().parse().ok()
    };
    all.unique_by(|one| one.name.clone())
        .take(MOST)
        .map(|one| Interface { mtu: mtu(&one.name), ..one })
        .collect()
}
