//! What the tests of devices, tensors and interop share.

use super::{Code, Loaded};
use crate::{AsTensorMut, Compiler, Device, Error, Tensor};
use cutile_ir::{
    Arch, Elem, Function, Inst, Lane, Loc, Location, Opcode, Payload, Predicate,
    Signedness::Signed, Subprogram, Type, analysis::Site,
};

/// Makes two tests of each function: one on the CPU, and one on the first GPU.
macro_rules! on_both_devices {
    ($(fn $name:ident($device:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn run($device: &Device) -> Result<(), Error> {
                $body
                Ok(())
            }

            #[test]
            fn cpu() -> Result<(), Error> {
                run(&Device::cpu())
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() -> Result<(), Error> {
                run(&Device::cuda(0)?.new_stream()?)
            }
        }
    )*};
}
pub(crate) use on_both_devices;

/// A tensor that holds each element's row-major position.
pub(crate) fn iota<const R: usize>(
    device: &Device,
    shape: [usize; R],
) -> Result<Tensor<i32, R>, Error> {
    device.tensor(shape, &Vec::from_iter(0..shape.iter().product::<usize>() as i32))
}

/// The message of an error that must happen.
#[track_caller]
pub(crate) fn refusal<T>(result: Result<T, Error>) -> String {
    result.err().expect("it should have been refused").to_string()
}

/// A kernel that adds 1 to a tensor's first element, and fails a check if that is negative.
pub(crate) struct Bump(Loaded);

impl Bump {
    pub const MESSAGE: &str = "the count is negative";
    pub const LOCATION: (&str, u32, u32) = ("bump.rs", 7, 5);

    pub fn load(device: &Device) -> Result<Self, Error> {
        let function = Self::function();
        let frames = function.locations.frames(function.loc);
        let sites = vec![Site { message: Self::MESSAGE.into(), frames }];
        let Some(arch) = device.target() else {
            return device.load("bump", Code::Ir(&function), sites).map(Self);
        };
        let compiled = Compiler::shared()?.compile(&Self::for_gpu(), arch, None)?;
        let code = Code::Cubin {
            symbol: compiled.symbol(),
            cubin: compiled.cubin(),
            frame_bytes: None,
            dependent: None,
        };
        device.load("bump", code, sites).map(Self)
    }

    pub fn launch(&self, device: &Device, x: &mut impl AsTensorMut<i32, 1>) -> Result<(), Error> {
        let x = x.as_tensor_mut();
        assert!(!x.is_empty() && device.owns(x.raw().storage));
        let args = [x.address()];
        // SAFETY: these are its parameters, and it touches the first element alone.
        unsafe { device.enqueue(&self.0, [1; 3], &args, &[(x.raw().storage, true)]) }
    }

    fn for_gpu() -> Function {
        let mut function = Self::function();
        cutile_ir::passes::RECOVER.run(&mut function, None).unwrap();
        function
    }

    fn function() -> Function {
        let (file, line, column) = Self::LOCATION;
        let mut f = Function { name: "bump".into(), ..Function::default() };
        let subprogram = f.locations.add_subprogram(Subprogram {
            name: "bump".into(),
            linkage_name: "bump".into(),
            file: file.into(),
            directory: "/".into(),
            line,
        });
        let loc = f.locations.intern(Location::new(subprogram, line, column, Loc::UNKNOWN));
        f.loc = loc;
        f.build(|b| {
            let x = b.parameter(Lane::Ptr(Elem::I32));
            let [zero, one] = [0, 1].map(|number| b.number(number, Type::scalar(Elem::I32)));
            let count = b.load_pointers(x);
            let fine = b.compare(Predicate::Ge, count, zero, Signed);
            let attrs = Payload::Text(Self::MESSAGE.into()).into();
            b.push(Inst { attrs, ..b.inst(Opcode::Assert, &[fine]) });
            let next = b.add(count, one);
            b.store_pointers(x, next);
            b.ret();
        });
        f
    }
}

#[test]
fn the_test_kernel_compiles() -> Result<(), Error> {
    let compiled = Compiler::shared()?.compile(&Bump::for_gpu(), Arch(90), None)?;
    assert_eq!(compiled.symbol(), "bump");
    Ok(())
}
