//! Small helpers over polars.

use anyhow::Result;
use polars::prelude::*;

/// A result frame, read as numbers.
#[derive(Default)]
pub struct Table {
    names: Vec<PlSmallStr>,
    columns: Vec<Vec<Option<f64>>>,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    table: &'a Table,
    index: usize,
}

impl Table {
    pub fn collect(query: LazyFrame) -> Result<Self> {
        let frame = query.collect()?;
        let numbers = |column: &Column| -> Result<Vec<Option<f64>>> {
            Ok(column
                .cast(&DataType::Float64)?
                .f64()?
                .iter()
                .map(|value| value.filter(|value| value.is_finite()))
                .collect())
        };
        Ok(Self {
            names: frame.get_column_names_owned(),
            columns: frame.columns().iter().map(numbers).collect::<Result<_>>()?,
        })
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        (0..self.columns.first().map_or(0, Vec::len)).map(|index| Record { table: self, index })
    }

    /// The records for each value of an index column, in their order.
    pub fn grouped(&self, key: &str, count: usize) -> Vec<Vec<Record<'_>>> {
        let mut groups = vec![Vec::new(); count];
        for record in self.records() {
            if let Some(group) = record.get(key).and_then(|key| groups.get_mut(key as usize)) {
                group.push(record);
            }
        }
        groups
    }

    /// The one record for each value of an index column.
    pub fn indexed(&self, key: &str, count: usize) -> Vec<Option<Record<'_>>> {
        self.grouped(key, count)
            .into_iter()
            .map(|group| group.first().copied())
            .collect()
    }
}

impl Record<'_> {
    pub fn get(&self, name: &str) -> Option<f64> {
        let column = self
            .table
            .names
            .iter()
            .position(|known| known == name)
            .expect("the query selects this column");
        self.table.columns[column][self.index]
    }

    /// For a column that is never null, or where null means none.
    pub fn value(&self, name: &str) -> f64 {
        self.get(name).unwrap_or(0.0)
    }

    pub fn ratio(&self, part: &str, whole: &str) -> Option<f64> {
        crate::model::stats::ratio(self.get(part)?, self.get(whole)?)
    }
}

/// Adds `right`'s columns to the rows that have a match, keeping their order.
pub fn attach(left: LazyFrame, right: LazyFrame, key: &str) -> LazyFrame {
    let args = JoinArgs {
        maintain_order: MaintainOrderJoin::Left,
        ..JoinArgs::new(JoinType::Inner)
    };
    left.join(right, [col(key)], [col(key)], args)
}

/// A column in double precision, for sums.
pub fn wide(name: &str) -> Expr {
    col(name).cast(DataType::Float64)
}

/// The sum over time of a level, such as cores or bytes.
pub fn integral(name: &str) -> Expr {
    (wide(name) * col("seconds")).sum()
}

/// The seconds of the rows in which a column is known.
pub fn seconds_of(name: &str) -> Expr {
    (col("seconds") * col(name).is_not_null().cast(DataType::Float64)).sum()
}

/// `value` in the rows that meet a condition, null in the others.
pub fn only(value: Expr, condition: Expr) -> Expr {
    when(condition).then(value).otherwise(lit(NULL))
}

pub fn bucket(value: Expr, width: Expr) -> Expr {
    (value / width).cast(DataType::Int32)
}
