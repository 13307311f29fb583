//! The calls of WASI 0.2 that can make a volume grow. Each charges for that, and then does as ever.

use wasmtime::StoreContextMut;
use wasmtime::component::{Linker, Resource, ResourceType};
use wasmtime_wasi::filesystem::{Descriptor, WasiFilesystemCtxView, WasiFilesystemView};
use wasmtime_wasi::p2::bindings::filesystem::preopens::Host as _;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorFlags, ErrorCode, HostDescriptor, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::pipe::ClosedOutputStream;
use wasmtime_wasi::p2::{DynOutputStream, FsError, FsResult};

use super::stream::Metered;
use super::{Full, Tabs};
use crate::bounds::FileStreams;
use crate::instance::State;
use crate::replace::{answer, interface};

type Handle = Resource<Descriptor>;

struct Files<'a> {
    stock: WasiFilesystemCtxView<'a>,
    tabs: &'a mut Tabs,
}

impl From<Full> for FsError {
    fn from(_: Full) -> Self {
        ErrorCode::InsufficientSpace.into()
    }
}

impl<'a> Files<'a> {
    fn of(state: &'a mut State) -> Self {
        let (wasi, tabs) = state.files();
        Self { stock: wasi.filesystem(), tabs }
    }

    async fn add_entry(&mut self, dir: u32) -> Result<(), Full> {
        let Some(tab) = self.tabs.get(dir) else { return Ok(()) };
        tab.add_entry().await
    }

    async fn open_at(
        &mut self,
        dir: Handle,
        lookup: PathFlags,
        path: String,
        how: OpenFlags,
        flags: DescriptorFlags,
    ) -> FsResult<Handle> {
        let Some(tab) = self.tabs.get(dir.rep()) else {
            return self.stock.open_at(dir, lookup, path, how, flags).await;
        };
        // A full volume still lets a file that is there be opened, if only to be emptied.
        if how.contains(OpenFlags::CREATE) && tab.add_entry().await.is_err() {
            let found = self.stock.stat_at(Resource::new_borrow(dir.rep()), lookup, path.clone());
            found.await.map_err(|_| Full)?;
        }
        let opened = self.stock.open_at(dir, lookup, path, how, flags).await?;
        let file = match self.stock.table.get(&opened)? {
            Descriptor::File(file) => Some(file.file.clone()),
            Descriptor::Dir(_) => None,
        };
        self.tabs.set(opened.rep(), Some(tab.opened(file)));
        Ok(opened)
    }

    async fn write(&mut self, file: Handle, bytes: Vec<u8>, offset: u64) -> FsResult<u64> {
        if let Some(tab) = self.tabs.get(file.rep()) {
            tab.write(Some(offset), bytes.len() as u64).await?;
        }
        self.stock.write(file, bytes, offset).await
    }

    async fn set_size(&mut self, file: Handle, size: u64) -> FsResult<()> {
        if let Some(tab) = self.tabs.get(file.rep()) {
            tab.write(Some(size), 0).await?;
        }
        self.stock.set_size(file, size).await
    }

    async fn create_directory_at(&mut self, dir: Handle, path: String) -> FsResult<()> {
        if self.add_entry(dir.rep()).await.is_err() {
            let found = self.stock.stat_at(dir, PathFlags::empty(), path).await;
            return Err(found.map_or(Full.into(), |_| ErrorCode::Exist.into()));
        }
        self.stock.create_directory_at(dir, path).await
    }

    async fn symlink_at(&mut self, dir: Handle, target: String, path: String) -> FsResult<()> {
        self.add_entry(dir.rep()).await?;
        self.stock.symlink_at(dir, target, path).await
    }

    async fn link_at(
        &mut self,
        from: Handle,
        lookup: PathFlags,
        old: String,
        to: Handle,
        new: String,
    ) -> FsResult<()> {
        if self.tabs.are_apart(from.rep(), to.rep()) {
            return Err(ErrorCode::CrossDevice.into());
        }
        self.add_entry(to.rep()).await?;
        self.stock.link_at(from, lookup, old, to, new).await
    }

    async fn rename_at(
        &mut self,
        from: Handle,
        old: String,
        to: Handle,
        new: String,
    ) -> FsResult<()> {
        if self.tabs.are_apart(from.rep(), to.rep()) {
            return Err(ErrorCode::CrossDevice.into());
        }
        let tab = self.tabs.get(to.rep());
        let _still = super::hold_still(tab.as_ref()).await;
        self.stock.rename_at(from, old, to, new).await
    }

    /// Without an offset, it appends.
    fn stream(
        &mut self,
        all: FileStreams,
        file: Handle,
        offset: Option<u64>,
    ) -> FsResult<Resource<DynOutputStream>> {
        let tab = self.tabs.get(file.rep());
        let stream = match offset {
            Some(offset) => self.stock.write_via_stream(file, offset)?,
            None => self.stock.append_via_stream(file)?,
        };
        let slot = self.stock.table.get_mut(&stream)?;
        if let Some(tab) = tab {
            let stock = std::mem::replace(slot, Box::new(ClosedOutputStream));
            *slot = Box::new(Metered::new(stock, tab, offset));
        }
        all.adopt(slot)?;
        Ok(stream)
    }
}

/// The stock file system must be linked already.
pub(crate) fn guard(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    type Store<'a> = StoreContextMut<'a, State>;
    let mut preopens = interface(linker, "wasi:filesystem/preopens")?;
    preopens.func_wrap("get-directories", |mut store: Store, (): ()| {
        let mut files = Files::of(store.data_mut());
        let mounts = files.stock.get_directories()?;
        files.tabs.set_mounts(mounts.iter().map(|(dir, _)| dir.rep()));
        Ok((mounts,))
    })?;

    let mut types = interface(linker, "wasi:filesystem/types")?;
    types.resource("descriptor", ResourceType::host::<Descriptor>(), |mut store, rep| {
        let mut files = Files::of(store.data_mut());
        files.tabs.set(rep, None);
        HostDescriptor::drop(&mut files.stock, Resource::new_own(rep))
    })?;
    types.func_wrap(
        "[method]descriptor.write-via-stream",
        |mut store: Store, (file, offset): (Handle, u64)| {
            let all = store.data().file_streams().clone();
            answer(Files::of(store.data_mut()).stream(all, file, Some(offset)))
        },
    )?;
    types.func_wrap(
        "[method]descriptor.append-via-stream",
        |mut store: Store, (file,): (Handle,)| {
            let all = store.data().file_streams().clone();
            answer(Files::of(store.data_mut()).stream(all, file, None))
        },
    )?;
    macro_rules! replace {
        ($name:literal, $method:ident($($argument:ident),+)) => {
            types.func_wrap_async(
                concat!("[method]descriptor.", $name),
                |mut store: Store, ($($argument,)+)| {
                    Box::new(async move {
                        answer(Files::of(store.data_mut()).$method($($argument),+).await)
                    })
                },
            )?
        };
    }
    replace!("open-at", open_at(dir, lookup, path, how, flags));
    replace!("write", write(file, bytes, offset));
    replace!("set-size", set_size(file, size));
    replace!("create-directory-at", create_directory_at(dir, path));
    replace!("symlink-at", symlink_at(dir, target, path));
    replace!("link-at", link_at(from, lookup, old, to, new));
    replace!("rename-at", rename_at(from, old, to, new));
    Ok(())
}
