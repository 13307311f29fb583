//! The calls of WASI 0.1 that can make a volume grow. Each charges for that, and then does as ever.

use std::fs::File;
use std::sync::Arc;

use wasmtime::{Caller, Linker, Result};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::filesystem::Descriptor;
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::p1::types::{Ciovec, Errno, Fdflags, Lookupflags, Oflags};
use wasmtime_wasi::p1::wasi_snapshot_preview1::{self as stock, WasiSnapshotPreview1};
use wiggle::{GuestMemory, GuestPtr};

use super::{Tab, Tabs};
use crate::instance::State;

const DONE: i32 = Errno::Success as i32;
const NO_SPACE: Result<i32> = Ok(Errno::Nospc as i32);
const APART: Result<i32> = Ok(Errno::Xdev as i32);
/// As in POSIX. A write may take less than it is offered, so one with more is cut to these.
const MAX_BUFFERS: i32 = 1024;

/// A call's arguments are as the guest passes them. A path is an address and a length.
struct Call<'a> {
    wasi: &'a mut WasiP1Ctx,
    tabs: &'a mut Tabs,
    memory: GuestMemory<'a>,
}

impl<'a> Call<'a> {
    fn of(caller: &'a mut Caller<'_, State>) -> Result<Self> {
        let (state, memory) = crate::replace::begin(caller)?;
        let (wasi, tabs) = state.files();
        Ok(Self { wasi, tabs, memory })
    }

    fn tab(&self, fd: i32) -> Option<Tab> {
        self.tabs.get(fd as u32)
    }

    /// Whether there is room for a new entry in the directory.
    async fn add_entry(&mut self, dir: i32) -> bool {
        let Some(tab) = self.tab(dir) else { return true };
        tab.add_entry().await.is_ok()
    }

    async fn exists(&mut self, dir: i32, lookup: i32, path: i32, length: i32) -> bool {
        let lookup = Lookupflags::from_bits_truncate(lookup as u32);
        let path = GuestPtr::new((path as u32, length as u32));
        self.wasi.path_filestat_get(&mut self.memory, dir.into(), lookup, path).await.is_ok()
    }

    /// Whether there is room for a write. It is of the first buffer that is not empty.
    async fn add_bytes(&mut self, fd: i32, buffers: i32, count: i32, offset: Option<u64>) -> bool {
        let Some(tab) = self.tab(fd) else { return true };
        let list = GuestPtr::<[Ciovec]>::new((buffers as u32, count as u32));
        let lengths = list.iter().map_while(|at| Some(self.memory.read(at.ok()?).ok()?.buf_len));
        let Some(length) = lengths.into_iter().find(|length| *length > 0) else { return true };
        let mut offset = offset.or_else(|| self.wasi.fd_tell(&mut self.memory, fd.into()).ok());
        if offset != Some(tab.size()) {
            let status = self.wasi.fd_fdstat_get(&mut self.memory, fd.into()).await;
            offset =
                offset.filter(|_| status.is_ok_and(|it| !it.fs_flags.contains(Fdflags::APPEND)));
        }
        tab.write(offset, length.into()).await.is_ok()
    }

    /// wasmtime does not tell which file is behind a number, so a new one is found by comparing.
    fn open_files(&mut self) -> Vec<Arc<File>> {
        let handles = self.wasi.ctx().table.iter_mut();
        let files = handles.filter_map(|handle| match handle.downcast_ref() {
            Some(Descriptor::File(file)) => Some(file.file.clone()),
            _ => None,
        });
        files.collect()
    }

    async fn path_open(
        &mut self,
        arguments: (i32, i32, i32, i32, i32, i64, i64, i32, i32),
    ) -> Result<i32> {
        let (dir, lookup, path, length, how, rights, inherited, flags, out) = arguments;
        let creates = Oflags::from_bits_truncate(how as u16).contains(Oflags::CREAT);
        if creates && !self.add_entry(dir).await && !self.exists(dir, lookup, path, length).await {
            return NO_SPACE;
        }
        let before = self.tab(dir).map(|tab| (tab, self.open_files()));
        let (wasi, memory) = (&mut *self.wasi, &mut self.memory);
        let code = stock::path_open(
            wasi, memory, dir, lookup, path, length, how, rights, inherited, flags, out,
        )
        .await?;
        if let Some((tab, before)) = before.filter(|_| code == DONE) {
            let is_new = |file: &Arc<File>| !before.iter().any(|old| Arc::ptr_eq(old, file));
            let file = self.open_files().into_iter().find(is_new);
            self.tabs.set(self.memory.read(GuestPtr::new(out as u32))?, Some(tab.opened(file)));
        }
        Ok(code)
    }

    async fn fd_close(&mut self, (fd,): (i32,)) -> Result<i32> {
        let code = stock::fd_close(self.wasi, &mut self.memory, fd).await?;
        if code == DONE {
            self.tabs.set(fd as u32, None);
        }
        Ok(code)
    }

    async fn fd_renumber(&mut self, (from, to): (i32, i32)) -> Result<i32> {
        let code = stock::fd_renumber(self.wasi, &mut self.memory, from, to).await?;
        if code == DONE {
            let tab = self.tabs.open.remove(&(from as u32));
            self.tabs.set(to as u32, tab);
        }
        Ok(code)
    }

    async fn fd_write(&mut self, (fd, list, count, out): (i32, i32, i32, i32)) -> Result<i32> {
        let count = count.clamp(0, MAX_BUFFERS);
        if !self.add_bytes(fd, list, count, None).await {
            return NO_SPACE;
        }
        stock::fd_write(self.wasi, &mut self.memory, fd, list, count, out).await
    }

    async fn fd_pwrite(&mut self, arguments: (i32, i32, i32, i64, i32)) -> Result<i32> {
        let (fd, list, count, offset, out) = arguments;
        let count = count.clamp(0, MAX_BUFFERS);
        if !self.add_bytes(fd, list, count, Some(offset as u64)).await {
            return NO_SPACE;
        }
        stock::fd_pwrite(self.wasi, &mut self.memory, fd, list, count, offset, out).await
    }

    async fn fd_filestat_set_size(&mut self, (fd, size): (i32, i64)) -> Result<i32> {
        if let Some(tab) = self.tab(fd)
            && tab.write(Some(size as u64), 0).await.is_err()
        {
            return NO_SPACE;
        }
        stock::fd_filestat_set_size(self.wasi, &mut self.memory, fd, size).await
    }

    async fn path_create_directory(&mut self, (dir, path, length): (i32, i32, i32)) -> Result<i32> {
        if !self.add_entry(dir).await && !self.exists(dir, 0, path, length).await {
            return NO_SPACE;
        }
        stock::path_create_directory(self.wasi, &mut self.memory, dir, path, length).await
    }

    async fn path_symlink(&mut self, arguments: (i32, i32, i32, i32, i32)) -> Result<i32> {
        let (old, old_length, dir, new, new_length) = arguments;
        if !self.add_entry(dir).await {
            return NO_SPACE;
        }
        stock::path_symlink(self.wasi, &mut self.memory, old, old_length, dir, new, new_length)
            .await
    }

    async fn path_link(&mut self, arguments: (i32, i32, i32, i32, i32, i32, i32)) -> Result<i32> {
        let (from, lookup, old, old_length, to, new, new_length) = arguments;
        if self.tabs.are_apart(from as u32, to as u32) {
            return APART;
        }
        if !self.add_entry(to).await {
            return NO_SPACE;
        }
        let (wasi, memory) = (&mut *self.wasi, &mut self.memory);
        stock::path_link(wasi, memory, from, lookup, old, old_length, to, new, new_length).await
    }

    async fn path_rename(&mut self, arguments: (i32, i32, i32, i32, i32, i32)) -> Result<i32> {
        let (from, old, old_length, to, new, new_length) = arguments;
        if self.tabs.are_apart(from as u32, to as u32) {
            return APART;
        }
        let tab = self.tab(to);
        let _still = super::hold_still(tab.as_ref()).await;
        let (wasi, memory) = (&mut *self.wasi, &mut self.memory);
        stock::path_rename(wasi, memory, from, old, old_length, to, new, new_length).await
    }
}

/// The stock calls must be linked already.
pub(crate) fn guard(linker: &mut Linker<State>) -> Result<()> {
    linker.allow_shadowing(true);
    macro_rules! replace {
        ($($call:ident),+) => {$(
            linker.func_wrap_async(
                "wasi_snapshot_preview1",
                stringify!($call),
                |mut caller: Caller<'_, State>, arguments| {
                    Box::new(async move { Call::of(&mut caller)?.$call(arguments).await })
                },
            )?;
        )+};
    }
    replace!(fd_close, fd_renumber, fd_write, fd_pwrite, fd_filestat_set_size);
    replace!(path_open, path_create_directory, path_symlink, path_link, path_rename);
    Ok(())
}
