//! What instantiating an image makes the host allocate besides memories and tables: globals,
//! references to functions and element segments. wasmtime asks no limiter about these, and a small
//! component can instantiate one module a thousand times.

use wasmtime_environ::component::{
    ComponentTypesBuilder, GlobalInitializer, InstantiateModule, Translator,
};
use wasmtime_environ::wasmparser::{Parser, Validator, WasmFeatures};
use wasmtime_environ::{
    Module, ModuleEnvironment, ModuleTypesBuilder, ScopeVec, StaticModuleIndex, Tunables, VMOffsets,
};

/// As on a 64-bit machine, so that every node takes the same images.
const POINTER_BYTES: u8 = 8;
const ELEMENT_BYTES: u64 = 16;

fn weight(module: &Module) -> u64 {
    let elements: u64 = module.passive_elements.values().map(|(_, length)| length).sum();
    u64::from(VMOffsets::new(POINTER_BYTES, module).size_of_vmctx()) + elements * ELEMENT_BYTES
}

pub(super) fn of_module(wasm: &[u8]) -> wasmtime::Result<u64> {
    let (tunables, mut validator) = settings();
    let (mut types, index) = (ModuleTypesBuilder::new(&validator), StaticModuleIndex::from_u32(0));
    let environment = ModuleEnvironment::new(&tunables, &mut validator, &mut types, index);
    Ok(weight(&environment.translate(Parser::new(0), wasm)?.module))
}

pub(super) fn of_component(wasm: &[u8]) -> wasmtime::Result<u64> {
    let ((tunables, mut validator), scope) = (settings(), ScopeVec::new());
    let mut types = ComponentTypesBuilder::new(&validator);
    let (translation, modules) =
        Translator::new(&tunables, &mut validator, &mut types, &scope).translate(wasm)?;
    let weights = translation.component.initializers.iter().map(|step| match step {
        GlobalInitializer::InstantiateModule(InstantiateModule::Static(index, _), _) => {
            weight(&modules[*index].module)
        }
        _ => 0,
    });
    Ok(weights.sum())
}

/// The engine has judged the image's features already.
fn settings() -> (Tunables, Validator) {
    (Tunables::default_u64(), Validator::new_with_features(WasmFeatures::all()))
}
