//! Gets the bytes of a file or of standard input, unpacked if they are gzip.

use std::io::{self, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use crate::Error;
use crate::util::files;

pub(crate) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// What to call a file in a message.
pub(crate) fn title(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

/// The bytes, and a sentence if they are only the start of what was packed.
pub(super) fn read(path: &Path) -> Result<(Vec<u8>, Option<String>), Error> {
    let bytes =
        if is_stdin(path) { files::bytes_from(io::stdin().lock()) } else { files::bytes(path) };
    bytes.and_then(unpack).map_err(|source| Error::Read { path: title(path).into(), source })
}

fn unpack(bytes: Vec<u8>) -> io::Result<(Vec<u8>, Option<String>)> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Ok((bytes, None));
    }
    let mut plain = Vec::new();
    let result = MultiGzDecoder::new(&bytes[..]).take(files::LIMIT + 1).read_to_end(&mut plain);
    files::within_limit(plain.len() as u64)
        .map_err(|error| io::Error::other(format!("unpacked, {error}")))?;
    match result {
        Ok(_) => Ok((plain, None)),
        // What comes before a cut is right. After a wrong checksum, nothing can be trusted.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof && !plain.is_empty() => {
            plain.truncate(memchr::memrchr(b'\n', &plain).map_or(0, |end| end + 1));
            Ok((plain, Some("the gzip is cut off, so only its start was read".into())))
        }
        Err(error) => Err(io::Error::other(format!("its gzip is damaged: {error}"))),
    }
}
