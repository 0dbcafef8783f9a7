//! Asks CUDA what it sees and what it claims.

use std::collections::BTreeMap;

use super::protocol::Request;
use super::workers::{Role, StepError, Workers};
use crate::probe::cuda::{Access, CallError, code};
use crate::snapshot::{BusId, Cause, Claim, Cuda, CudaGpu, Fact, ReadError};

pub(super) fn ask(workers: &mut Workers<'_>) -> Fact<Cuda> {
    survey(workers).unwrap_or_else(|error| {
        workers.kill_all();
        unreadable(error)
    })
}

fn survey(workers: &mut Workers<'_>) -> Result<Fact<Cuda>, StepError> {
    let Some(listings) = workers.await_start(Role::Main)? else { return Ok(Fact::Absent) };
    let visible_devices = workers.visible_devices.clone().into();
    let mut cuda = Cuda { visible_devices, gpus: BTreeMap::new(), unidentified: Vec::new() };
    for listing in listings {
        match listing {
            // MIG slices share a PCI address. The first slice represents the GPU.
            Ok(listing) if cuda.gpus.contains_key(&listing.id.into()) => {}
            Ok(listing) => {
                let claims: Vec<(BusId, Result<Option<Access>, CallError>)> =
                    workers.ask(Role::Main, &Request::Claims(listing.id))?;
                let gpu = CudaGpu {
                    ordinal: listing.ordinal,
                    l2_bytes: listing.l2_bytes.unwrap_or(0),
                    peers: claims
                        .into_iter()
                        .map(|(peer, answer)| (peer.into(), claim(answer)))
                        .collect(),
                };
                cuda.gpus.insert(listing.id.into(), gpu);
            }
            Err(error) => cuda.unidentified.push(error.message),
        }
    }
    Ok(Fact::Known(cuda))
}

fn claim(answer: Result<Option<Access>, CallError>) -> Fact<Claim> {
    match answer {
        Ok(Some(Access { rank, atomics })) => {
            Fact::Known(Claim { access: true, rank, atomics: Some(atomics) })
        }
        Ok(None) => Fact::Known(Claim { access: false, rank: None, atomics: Some(false) }),
        Err(error) => unreadable(StepError::Call(error)),
    }
}

fn unreadable<T>(error: StepError) -> Fact<T> {
    let (cause, reason) = match &error {
        StepError::Hang(_) => (Cause::Timeout, format!("CUDA gave {error}")),
        StepError::Skipped(_) | StepError::Call(CallError { ran_short: true, .. }) => {
            (Cause::Interrupted, format!("topo could not finish querying CUDA: {error}"))
        }
        _ if error.code() == Some(code::SYSTEM_NOT_READY) => {
            (Cause::FabricNotReady, error.to_string())
        }
        _ => (Cause::Error, error.to_string()),
    };
    ReadError { cause, code: error.code(), reason }.into()
}
