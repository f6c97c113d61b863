//! Requests and limits as whole numbers, which compare and add exactly.

use std::fmt;
use std::ops::{Index, IndexMut};

use super::resources::{Field, Resource, Resources};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Millicores(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Amount {
    Cpu(Millicores),
    Memory(Bytes),
}

impl Amount {
    /// From millicores or bytes.
    pub fn new(resource: Resource, units: u64) -> Self {
        match resource {
            Resource::Cpu => Self::Cpu(Millicores(units)),
            Resource::Memory => Self::Memory(Bytes(units)),
        }
    }

    /// From cores or bytes, to the nearest millicore or byte.
    pub fn nearest(resource: Resource, figure: f64) -> Self {
        let units = match resource {
            Resource::Cpu => figure * 1000.0,
            Resource::Memory => figure,
        };
        Self::new(resource, units.round() as u64)
    }

    pub fn resource(self) -> Resource {
        match self {
            Self::Cpu(_) => Resource::Cpu,
            Self::Memory(_) => Resource::Memory,
        }
    }

    /// Millicores or bytes.
    pub fn units(self) -> u64 {
        match self {
            Self::Cpu(Millicores(units)) | Self::Memory(Bytes(units)) => units,
        }
    }

    /// Cores or bytes.
    pub fn figure(self) -> f64 {
        match self {
            Self::Cpu(Millicores(millicores)) => millicores as f64 / 1000.0,
            Self::Memory(Bytes(bytes)) => bytes as f64,
        }
    }
}

/// A request or a limit. No request is the smallest request, and no limit is the largest limit.
/// A value that is not known is no `Value` at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Unset,
    At(Amount),
    Unlimited,
}

impl Value {
    /// From a field of a manifest or of an advice file.
    pub fn of(field: Field, figure: Option<f64>) -> Self {
        match figure {
            Some(figure) => Self::At(Amount::nearest(field.resource(), figure)),
            None if field.is_limit() => Self::Unlimited,
            None => Self::Unset,
        }
    }

    /// Rounded up to a whole millicore or Mi.
    pub fn at_least(resource: Resource, figure: f64) -> Self {
        Self::At(Amount::nearest(resource, resource.round_up(figure)))
    }

    /// Rounded down to a whole millicore or Mi.
    pub fn at_most(resource: Resource, figure: f64) -> Self {
        Self::At(Amount::nearest(resource, resource.round_down(figure)))
    }

    pub fn amount(self) -> Option<Amount> {
        match self {
            Self::At(amount) => Some(amount),
            Self::Unset | Self::Unlimited => None,
        }
    }

    /// Cores or bytes, if it is set.
    pub fn figure(self) -> Option<f64> {
        self.amount().map(Amount::figure)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::At(amount) => out.write_str(&amount.resource().readable(amount.figure())),
            Self::Unset | Self::Unlimited => out.write_str("none"),
        }
    }
}

/// A container's four values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size([Value; 4]);

impl Size {
    pub fn from_fn(value: impl FnMut(Field) -> Value) -> Self {
        Self(Field::ALL.map(value))
    }
}

impl From<Resources> for Size {
    fn from(resources: Resources) -> Self {
        Self::from_fn(|field| Value::of(field, resources[field]))
    }
}

impl From<Size> for Resources {
    fn from(size: Size) -> Self {
        Self::from_fn(|field| size[field].figure())
    }
}

impl Index<Field> for Size {
    type Output = Value;

    fn index(&self, field: Field) -> &Value {
        &self.0[field as usize]
    }
}

impl IndexMut<Field> for Size {
    fn index_mut(&mut self, field: Field) -> &mut Value {
        &mut self.0[field as usize]
    }
}
