//! The secret that admits a process to a cluster.

use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

/// 32 random bytes, kept in one file as hexadecimal. Copying the file to a machine admits it.
#[derive(Clone)]
pub struct ClusterKey([u8; 32]);

impl ClusterKey {
    /// A new key that is in no file.
    pub fn generate() -> io::Result<ClusterKey> {
        random().map(ClusterKey)
    }

    /// The key in the file that `TIDEMILL_KEY` names, or else in `tidemill/key` under the user's
    /// configuration folder.
    pub fn load_default() -> io::Result<ClusterKey> {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let folder = || path("XDG_CONFIG_HOME").or_else(|| Some(env::home_dir()?.join(".config")));
        let file = path("TIDEMILL_KEY").or_else(|| Some(folder()?.join("tidemill/key")));
        ClusterKey::load(
            file.ok_or_else(|| io::Error::other("there is no home folder: set TIDEMILL_KEY"))?,
        )
    }

    /// The key in the file at `path`, which is made on first use with mode 0600. A file that
    /// everyone can read is refused.
    pub fn load(path: impl AsRef<Path>) -> io::Result<ClusterKey> {
        let path = &std::path::absolute(path)?;
        let load = || {
            if !path.try_exists()? {
                create(path)?;
            }
            if fs::metadata(path)?.permissions().mode() & 0o007 != 0 {
                return Err(io::Error::new(
                    ErrorKind::PermissionDenied,
                    "anyone can read it: run chmod 600 on it",
                ));
            }
            let key = blake3::Hash::from_hex(fs::read(path)?.trim_ascii());
            key.map(|key| ClusterKey(key.into())).map_err(|_| {
                io::Error::new(ErrorKind::InvalidData, "it is not 64 hexadecimal digits")
            })
        };
        load().map_err(|error| {
            io::Error::new(error.kind(), format!("the cluster key {}: {error}", path.display()))
        })
    }

    /// A secret for one purpose, from which neither the key nor any other can be told.
    pub(crate) fn derive(&self, purpose: &str) -> [u8; 32] {
        blake3::derive_key(purpose, &self.0)
    }
}

/// Of processes that race to make the file, all end up with the winner's key.
fn create(path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{}", blake3::Hash::from(random()?))?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}

pub(crate) fn random() -> io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

impl fmt::Debug for ClusterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClusterKey")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_made_once_and_for_its_owner_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tidemill/key");
        let keys = std::thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(|| ClusterKey::load(&path)))
                .map(|t| t.join().unwrap().unwrap().0)
        });
        assert!(
            keys.iter().all(|key| *key == keys[0]) && keys[0] != ClusterKey::generate().unwrap().0
        );
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);

        fs::write(&path, "").unwrap();
        assert_eq!(ClusterKey::load(&path).unwrap_err().kind(), ErrorKind::InvalidData);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        assert_eq!(ClusterKey::load(&path).unwrap_err().kind(), ErrorKind::PermissionDenied);
    }
}
