//! The files that `-f` stands for.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::files::STDIN;

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
/// Directory entries looked at. It ends `-R -f /` quickly.
const MAX_ENTRIES: usize = 100_000;

/// A file that is named twice counts once.
pub(super) fn expand(paths: &[PathBuf], recursive: bool) -> Result<Vec<PathBuf>> {
    let (mut files, mut budget) = (Vec::new(), MAX_ENTRIES);
    for path in paths {
        let shown = path.display().to_string();
        if path == Path::new(STDIN) {
            files.push(path.clone());
        } else if path.is_dir() {
            let before = files.len();
            walk(path, recursive, &mut budget, &mut files)?;
            let advice = if recursive { "" } else { "; -R looks in its subdirectories too" };
            ensure!(files.len() > before, "{shown} has no .yaml, .yml or .json files{advice}");
        } else if shown.starts_with("http://") || shown.starts_with("https://") {
            bail!("-f takes no URL; download the file, or pipe it to `-f -`");
        } else {
            ensure!(path.try_exists().unwrap_or(true), "the path {shown:?} does not exist");
            files.push(path.clone());
        }
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    Ok(files)
}

fn walk(dir: &Path, recursive: bool, budget: &mut usize, files: &mut Vec<PathBuf>) -> Result<()> {
    let entries = dir.read_dir().and_then(|entries| entries.take(*budget).collect());
    let mut entries: Vec<std::fs::DirEntry> =
        entries.with_context(|| format!("cannot read {}", dir.display()))?;
    *budget -= entries.len();
    ensure!(*budget > 0, "the directories hold more than {MAX_ENTRIES} files; name a smaller one");
    // Hidden files are those of editors, of git and of macOS.
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        let extension = path.extension().unwrap_or_default();
        // A link to a directory is not followed, since it may lead in a circle.
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            if recursive {
                walk(&path, recursive, budget, files)?;
            }
        } else if EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
            // Reading a pipe would hang. A broken link stays, to be reported.
            && (path.is_file() || !path.exists())
        {
            files.push(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_manifests_of_a_directory_in_name_order() {
        let temporary = tempfile::tempdir().unwrap();
        let dir = temporary.path();
        std::fs::create_dir(dir.join("b")).unwrap();
        std::os::unix::fs::symlink(dir, dir.join("b/loop")).unwrap();
        for name in ["c.YML", "a.yaml", "b/x.json", "._a.yaml", "a.yaml~", "README.md"] {
            std::fs::write(dir.join(name), "").unwrap();
        }
        let paths = [dir.to_owned(), dir.join("a.yaml")];
        assert_eq!(expand(&paths, false).unwrap(), ["a.yaml", "c.YML"].map(|name| dir.join(name)));
        let all = ["a.yaml", "b/x.json", "c.YML"].map(|name| dir.join(name));
        assert_eq!(expand(&paths, true).unwrap(), all);
        let missing = expand(&[dir.join("z.yaml")], false).unwrap_err();
        assert!(missing.to_string().ends_with("does not exist"), "{missing}");
    }
}
