//! Sends lines of JSON over a Unix socket, optionally with one file descriptor attached.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(1));

pub(super) struct Wire {
    socket: UnixStream,
    outgoing: Vec<u8>,
    attached: Option<OwnedFd>,
    incoming: Vec<u8>,
    arrived: Option<OwnedFd>,
}

impl Wire {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self { socket, outgoing: Vec::new(), attached: None, incoming: Vec::new(), arrived: None }
    }

    /// Adds a message to those that the next flush sends.
    pub(super) fn queue(&mut self, message: &impl Serialize) {
        serde_json::to_writer(&mut self.outgoing, message).expect("a message is plain data");
        self.outgoing.push(b'\n');
    }

    /// Attaches a file descriptor to the next flush.
    pub(super) fn attach(&mut self, descriptor: OwnedFd) {
        self.attached = Some(descriptor);
    }

    /// Takes the descriptor that came with the messages so far.
    pub(super) fn detach(&mut self) -> Option<OwnedFd> {
        self.arrived.take()
    }

    /// Sends the queued messages. After an error, calling this again sends the rest.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        while !self.outgoing.is_empty() {
            let descriptors = self.attached.as_ref().map(AsFd::as_fd);
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if descriptors.is_some() {
                control.push(SendAncillaryMessage::ScmRights(descriptors.as_slice()));
            }
            let data = [IoSlice::new(&self.outgoing)];
            let sent = sendmsg(&self.socket, &data, &mut control, SendFlags::NOSIGNAL)?;
            self.outgoing.drain(..sent);
            self.attached = None;
        }
        Ok(())
    }

    /// Receives one message. After a timeout or a signal, calling this again continues with the
    /// same message.
    pub(super) fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.incoming) {
                let rest = self.incoming.split_off(end + 1);
                let line = mem::replace(&mut self.incoming, rest);
                return serde_json::from_slice(&line)
                    .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error));
            }
            self.read()?;
        }
    }

    fn read(&mut self) -> io::Result<()> {
        let (mut data, mut space) = ([0; 4096], [MaybeUninit::uninit(); CONTROL_BYTES]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let slices = &mut [IoSliceMut::new(&mut data)];
        let count = recvmsg(&self.socket, slices, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.incoming.extend(&data[..count]);
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(mut descriptors) = message {
                self.arrived = descriptors.next();
            }
        }
        Ok(())
    }
}
