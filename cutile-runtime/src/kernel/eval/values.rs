//! How each type that a helper takes or gives gets between the host and a kernel.

use crate::{Device, Error, Tensor, kernel::Arguments};
use cutile_lang::{
    __private::{Signature, TensorKind},
    Element, In, InOut, KernelArg, Scalar, Tile,
    shape::{Dim, Lanes, Shape},
};
use sealed::Sealed;

mod sealed {
    pub trait Sealed: 'static {}
}

/// A type that [`Device::eval`] can pass to a helper: a number, a tile, an input tensor, or a tuple
/// or an array of those.
pub trait HelperArg: Sealed {
    /// What the host gives for it: a number, the `Vec` of a tile's lanes, or a [`Tensor`].
    type Host;
    #[doc(hidden)]
    type Uploaded;
    #[doc(hidden)]
    type Declared;
    #[doc(hidden)]
    fn upload(host: Self::Host, device: &Device) -> Result<Self::Uploaded, Error>;
    #[doc(hidden)]
    fn pass<'a>(uploaded: &'a Self::Uploaded, arguments: &mut Arguments<'a>);
    #[doc(hidden)]
    fn declare(signature: &mut Signature) -> Self::Declared;
    #[doc(hidden)]
    fn load(declared: Self::Declared) -> Self;
}

/// A type that [`Device::eval`] can bring back from a helper: a number, a tile, or a tuple or an
/// array of those.
pub trait HelperResult: Sealed {
    /// What the host gets for it: a number, or the `Vec` of a tile's lanes.
    type Host;
    #[doc(hidden)]
    type Allocated;
    #[doc(hidden)]
    type Declared;
    #[doc(hidden)]
    fn allocate(device: &Device) -> Result<Self::Allocated, Error>;
    #[doc(hidden)]
    fn pass<'a>(allocated: &'a Self::Allocated, arguments: &mut Arguments<'a>);
    #[doc(hidden)]
    fn declare(signature: &mut Signature) -> Self::Declared;
    #[doc(hidden)]
    fn store(self, declared: Self::Declared);
    #[doc(hidden)]
    fn download(allocated: &Self::Allocated) -> Result<Self::Host, Error>;
}

/// The index of the one tile in a tensor.
fn first_tile() -> [Scalar<usize>; 1] {
    [0usize.constant()]
}

impl<T: Element> Sealed for Scalar<T> {}
impl<T: Element> HelperArg for Scalar<T> {
    type Host = T;
    type Uploaded = T;
    type Declared = Self;
    fn upload(number: T, _: &Device) -> Result<T, Error> {
        Ok(number)
    }
    fn pass(number: &T, arguments: &mut Arguments<'_>) {
        KernelArg::pass(number, &mut |bits| arguments.slot(bits));
    }
    fn declare(signature: &mut Signature) -> Self {
        T::declare(signature)
    }
    fn load(number: Self) -> Self {
        number
    }
}

/// It comes back as a tile of no axes.
impl<T: Element> HelperResult for Scalar<T> {
    type Host = T;
    type Allocated = Tensor<T, 1>;
    type Declared = InOut<T, 1>;
    fn allocate(device: &Device) -> Result<Tensor<T, 1>, Error> {
        Tile::<T, ()>::allocate(device)
    }
    fn pass<'a>(tensor: &'a Tensor<T, 1>, arguments: &mut Arguments<'a>) {
        arguments.tensor(tensor);
    }
    fn declare(signature: &mut Signature) -> InOut<T, 1> {
        <Tile<T, ()> as HelperResult>::declare(signature)
    }
    fn store(self, output: InOut<T, 1>) {
        HelperResult::store(Tile::<T, ()>::splat(self), output);
    }
    fn download(tensor: &Tensor<T, 1>) -> Result<T, Error> {
        Ok(tensor.to_vec()?[0])
    }
}

impl<T: Element, S: Shape> Sealed for Tile<T, S> {}
impl<T: Element, S: Shape> HelperArg for Tile<T, S> {
    type Host = Vec<T>;
    type Uploaded = Tensor<T, 1>;
    type Declared = In<T, 1>;
    fn upload(lanes: Vec<T>, device: &Device) -> Result<Tensor<T, 1>, Error> {
        if lanes.len() != Lanes::<S>::EXTENT {
            let problem = format!(
                "a tile of shape {:?} has {} lanes, but the `Vec` for it has {}",
                &S::DIMS[..],
                Lanes::<S>::EXTENT,
                lanes.len()
            );
            return Err(Error::invalid_argument("eval", problem));
        }
        device.tensor([lanes.len()], &lanes)
    }
    fn pass<'a>(tensor: &'a Tensor<T, 1>, arguments: &mut Arguments<'a>) {
        arguments.tensor(tensor);
    }
    fn declare(signature: &mut Signature) -> In<T, 1> {
        TensorKind::declare(signature, "argument")
    }
    fn load(input: In<T, 1>) -> Self {
        input.tiles::<(Lanes<S>,)>().load(first_tile()).reshape()
    }
}

impl<T: Element, S: Shape> HelperResult for Tile<T, S> {
    type Host = Vec<T>;
    type Allocated = Tensor<T, 1>;
    type Declared = InOut<T, 1>;
    fn allocate(device: &Device) -> Result<Tensor<T, 1>, Error> {
        device.zeros([Lanes::<S>::EXTENT])
    }
    fn pass<'a>(tensor: &'a Tensor<T, 1>, arguments: &mut Arguments<'a>) {
        arguments.tensor(tensor);
    }
    fn declare(signature: &mut Signature) -> InOut<T, 1> {
        TensorKind::declare(signature, "result")
    }
    fn store(self, output: InOut<T, 1>) {
        // SAFETY: the launch has one block, and this is its only access to the tensor.
        unsafe { output.store(first_tile(), self.reshape::<(Lanes<S>,)>()) }
    }
    fn download(tensor: &Tensor<T, 1>) -> Result<Vec<T>, Error> {
        tensor.to_vec()
    }
}

impl<T: Element, const R: usize> Sealed for In<T, R> {}
impl<T: Element, const R: usize> HelperArg for In<T, R> {
    type Host = Tensor<T, R>;
    type Uploaded = Tensor<T, R>;
    type Declared = Self;
    fn upload(tensor: Tensor<T, R>, _: &Device) -> Result<Tensor<T, R>, Error> {
        Ok(tensor)
    }
    fn pass<'a>(tensor: &'a Tensor<T, R>, arguments: &mut Arguments<'a>) {
        arguments.tensor(tensor);
    }
    fn declare(signature: &mut Signature) -> Self {
        TensorKind::declare(signature, "argument")
    }
    fn load(input: Self) -> Self {
        input
    }
}

/// The array of the `N` results that `items` gives, or the first error.
fn try_array<T, const N: usize>(
    items: impl Iterator<Item = Result<T, Error>>,
) -> Result<[T; N], Error> {
    let items: Vec<T> = items.collect::<Result<_, _>>()?;
    Ok(items.try_into().unwrap_or_else(|_| unreachable!("they come from an array of this length")))
}

impl<T: Sealed, const N: usize> Sealed for [T; N] {}
impl<T: HelperArg, const N: usize> HelperArg for [T; N] {
    type Host = [T::Host; N];
    type Uploaded = [T::Uploaded; N];
    type Declared = [T::Declared; N];
    fn upload(items: Self::Host, device: &Device) -> Result<Self::Uploaded, Error> {
        try_array(items.into_iter().map(|item| T::upload(item, device)))
    }
    fn pass<'a>(items: &'a Self::Uploaded, arguments: &mut Arguments<'a>) {
        items.iter().for_each(|item| T::pass(item, arguments));
    }
    fn declare(signature: &mut Signature) -> Self::Declared {
        std::array::from_fn(|_| T::declare(signature))
    }
    fn load(items: Self::Declared) -> Self {
        items.map(T::load)
    }
}

impl<T: HelperResult, const N: usize> HelperResult for [T; N] {
    type Host = [T::Host; N];
    type Allocated = [T::Allocated; N];
    type Declared = [T::Declared; N];
    fn allocate(device: &Device) -> Result<Self::Allocated, Error> {
        try_array((0..N).map(|_| T::allocate(device)))
    }
    fn pass<'a>(items: &'a Self::Allocated, arguments: &mut Arguments<'a>) {
        items.iter().for_each(|item| T::pass(item, arguments));
    }
    fn declare(signature: &mut Signature) -> Self::Declared {
        std::array::from_fn(|_| T::declare(signature))
    }
    fn store(self, outputs: Self::Declared) {
        self.into_iter().zip(outputs).for_each(|(item, output)| item.store(output));
    }
    fn download(items: &Self::Allocated) -> Result<Self::Host, Error> {
        try_array(items.iter().map(T::download))
    }
}

macro_rules! tuples {
    ($(($($ty:ident $index:tt)*))*) => {$(
        impl<$($ty: Sealed),*> Sealed for ($($ty,)*) {}

        #[allow(unused_variables, clippy::unused_unit, reason = "for `()`")]
        impl<$($ty: HelperArg),*> HelperArg for ($($ty,)*) {
            type Host = ($($ty::Host,)*);
            type Uploaded = ($($ty::Uploaded,)*);
            type Declared = ($($ty::Declared,)*);
            fn upload(items: Self::Host, device: &Device) -> Result<Self::Uploaded, Error> {
                Ok(($($ty::upload(items.$index, device)?,)*))
            }
            fn pass<'a>(items: &'a Self::Uploaded, arguments: &mut Arguments<'a>) {
                $($ty::pass(&items.$index, arguments);)*
            }
            fn declare(signature: &mut Signature) -> Self::Declared {
                ($($ty::declare(signature),)*)
            }
            fn load(items: Self::Declared) -> Self {
                ($($ty::load(items.$index),)*)
            }
        }

        #[allow(unused_variables, clippy::unused_unit, reason = "for `()`")]
        impl<$($ty: HelperResult),*> HelperResult for ($($ty,)*) {
            type Host = ($($ty::Host,)*);
            type Allocated = ($($ty::Allocated,)*);
            type Declared = ($($ty::Declared,)*);
            fn allocate(device: &Device) -> Result<Self::Allocated, Error> {
                Ok(($($ty::allocate(device)?,)*))
            }
            fn pass<'a>(items: &'a Self::Allocated, arguments: &mut Arguments<'a>) {
                $($ty::pass(&items.$index, arguments);)*
            }
            fn declare(signature: &mut Signature) -> Self::Declared {
                ($($ty::declare(signature),)*)
            }
            fn store(self, outputs: Self::Declared) {
                $(self.$index.store(outputs.$index);)*
            }
            fn download(items: &Self::Allocated) -> Result<Self::Host, Error> {
                Ok(($($ty::download(&items.$index)?,)*))
            }
        }
    )*};
}
tuples! {
    ()
    (A 0)
    (A 0 B 1)
    (A 0 B 1 C 2)
    (A 0 B 1 C 2 D 3)
    (A 0 B 1 C 2 D 3 E 4)
    (A 0 B 1 C 2 D 3 E 4 F 5)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7)
}
