//! The flags for a network that is hard to get out of. The `skerry` command has them too.

use std::io::Read;
use std::path::{Path, PathBuf};

use skerry_io::{Detour, ProxyUrlError, certificates_from_pem};

/// Several times a system's whole store.
const MAX_CA_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum DetourError {
    #[error(transparent)]
    Proxy(#[from] ProxyUrlError),
    #[error("cannot use --extra-ca {0:?}: {1}")]
    Ca(PathBuf, String),
}

/// The proxy is parsed here because clap would repeat a bad URL, password and all.
pub fn detour(proxy: Option<&str>, extra_ca: Option<&Path>) -> Result<Detour, DetourError> {
    let proxy = proxy.filter(|text| !text.trim().is_empty()).map(str::parse).transpose()?;
    let roots =
        extra_ca.map(|path| read(path).map_err(|why| DetourError::Ca(path.to_owned(), why)));
    Ok(Detour { proxy, extra_roots: roots.transpose()?.unwrap_or_default() })
}

fn read(path: &Path) -> Result<Vec<Vec<u8>>, String> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|it| it.take(MAX_CA_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 > MAX_CA_BYTES {
        return Err("it is far too large for a certificate".into());
    }
    // This follows a byte order mark, to UTF-16 if need be. DER is not text, and stays as it is.
    if let (text, _, false) = encoding_rs::UTF_8.decode(&bytes) {
        let lines =
            Vec::from_iter(text.split(['\r', '\n']).map(str::trim).filter(|it| !it.is_empty()));
        bytes = (lines.join("\n") + "\n").into_bytes();
    }
    certificates_from_pem(&bytes).map_err(|error| match error {
        rustls::Error::General(why) => why,
        other => other.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_read_however_it_was_exported() {
        let made = rcgen::generate_simple_self_signed(["a".to_owned()]).unwrap().cert;
        let (pem, file) = (made.pem(), tempfile::NamedTempFile::new().unwrap());
        let wide = format!("\u{feff}{pem}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let pasted = format!("\u{feff}Our CA:\r\n{}", pem.trim().replace('\n', " \r\n  "));
        for bytes in [pem.clone().into(), made.der().to_vec(), wide, pasted.into()] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(read(file.path()), Ok(vec![made.der().to_vec()]));
        }
        for bad in ["", "<html>", &pem[..100]] {
            std::fs::write(&file, bad).unwrap();
            assert!(read(file.path()).unwrap_err().contains("not a PEM file"));
        }
    }
}
