//! `image: ./app.wasm` becomes a reference to that file's digest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::Value;
use skerry_objects::image::is_file_path;
use skerry_objects::{Kind, Problem};
use skerry_protocol::parcel::MAX_IMAGE_BYTES;

use super::Bundle;
use crate::wasm::{Wasm, WasmError};

/// The files of one command are held in memory until they are sent.
const MAX_HELD_BYTES: u64 = 8 * MAX_IMAGE_BYTES;

impl Bundle {
    /// Rewrites the images that name files, and returns those files.
    pub(crate) fn take_images(
        &mut self,
        read: impl Fn(&Path) -> Result<Wasm, WasmError>,
    ) -> Vec<Wasm> {
        let mut files = BTreeMap::<PathBuf, Wasm>::new();
        let mut reference = |path: &Path| -> Result<String> {
            let key = path.canonicalize().unwrap_or_else(|_| path.to_owned());
            if let Some(wasm) = files.get(&key) {
                return Ok(wasm.reference());
            }
            let held: u64 = files.values().map(|wasm| wasm.bytes.len() as u64).sum();
            let limit = MAX_HELD_BYTES >> 20;
            ensure!(held < MAX_HELD_BYTES, "one command sends at most {limit} MiB of images");
            Ok(files.entry(key).or_insert(read(path)?).reference())
        };
        for item in &mut self.items {
            let mut problems = Vec::new();
            for (field, image) in images(item.kind, &mut item.document.value) {
                let path = resolve(&item.file, image);
                match reference(&path) {
                    Ok(reference) => *image = reference,
                    Err(why) => {
                        problems.push(Problem::new(field, format!("{}: {why}", path.display())))
                    }
                }
            }
            self.errors.extend(problems.iter().map(|problem| item.locate(problem)));
        }
        files.into_values().collect()
    }
}

/// The `image` fields that name files, with their paths in the object.
fn images(kind: Kind, object: &mut Value) -> Vec<(String, &mut String)> {
    let template = match kind {
        Kind::Pod => "",
        // A custom kind that has a template tends to keep it where the built-in ones do.
        _ => kind.pod_template().unwrap_or("/spec/template"),
    };
    let pointer = format!("{template}/spec");
    let prefix = pointer[1..].replace('/', ".");
    let mut found = Vec::new();
    let spec = object.pointer_mut(&pointer).and_then(Value::as_object_mut).into_iter().flatten();
    for (key, containers) in
        spec.filter(|(key, _)| *key == "containers" || *key == "initContainers")
    {
        for (index, container) in containers.as_array_mut().into_iter().flatten().enumerate() {
            if let Some(Value::String(image)) = container.get_mut("image")
                && is_file_path(image)
            {
                found.push((format!("{prefix}.{key}[{index}].image"), image));
            }
        }
    }
    found
}

fn resolve(manifest: &Path, image: &str) -> PathBuf {
    // A manifest written on Windows has backslashes.
    let image = image.replace('\\', "/");
    if let Some((rest, home)) = image.strip_prefix("~/").zip(std::env::home_dir()) {
        return home.join(rest);
    }
    // What comes through a pipe, as from `<(envsubst)`, has no directory of its own.
    let piped = manifest.starts_with("/dev/fd") || manifest == Path::new("/dev/stdin");
    let dir = manifest.parent().filter(|_| !piped).unwrap_or(Path::new(""));
    dir.join(image).components().collect()
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[test]
    fn rewrites_files_and_leaves_names() {
        let pod = "apiVersion: v1\nkind: Pod\nspec:\n  initContainers: [{image: ./a.wasm}]\n  \
                   containers:\n  - image: web:1\n  - image: a.wasm\n  - image: ./gone.wasm\n";
        let mut bundle = Bundle::default();
        bundle.add(Path::new("dir/pod.yaml"), pod.as_bytes());
        let files = bundle.take_images(|path| {
            let exists = path == Path::new("dir/a.wasm");
            Wasm::new(path, Bytes::from_static(if exists { b"\0asm\x01\0\0\0" } else { b"" }))
        });
        let [file] = &files[..] else { panic!("{} files", files.len()) };
        let spec = &bundle.items[0].value()["spec"];
        assert_eq!(spec["initContainers"][0]["image"], file.reference());
        assert_eq!(spec["containers"][0]["image"], "web:1");
        assert_eq!(spec["containers"][1]["image"], file.reference());
        let error = "dir/pod.yaml:8: spec.containers[2].image: dir/gone.wasm: it is not a Wasm file; it is empty";
        assert_eq!(bundle.errors, [error]);
    }

    #[test]
    fn piped_manifests_look_in_the_working_directory() {
        for manifest in ["-", "/dev/fd/63", "/dev/stdin"] {
            assert_eq!(resolve(Path::new(manifest), r"out\a.wasm"), Path::new("out/a.wasm"));
        }
    }
}
