//! Converts a file's columns to the table's without changing a value.
//!
//! DataFusion casts whatever a file has to the table's type, so 5.75 can become 5. And where a struct is NULL, it
//! reads a value for each of its required members. The adapter here puts a [`Conversion`] in place of such casts.

mod conversion;
mod risk;
mod schema;

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{CastExpr, Column, Literal};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};
use itertools::Itertools;

use conversion::{Conversion, Expr};
pub(super) use conversion::{Unconvertible, field_access, parse_exactly};
use risk::{Risk, has_required_member};
pub(crate) use schema::permissive_schema;

use crate::error::{cause, external};

#[derive(Debug)]
pub(crate) struct LosslessAdapterFactory {
    inner: Arc<dyn PhysicalExprAdapterFactory>,
    /// Casts with less risk than this are left to DataFusion, which can prune through them.
    min_risk: Risk,
}

impl LosslessAdapterFactory {
    pub fn around(inner: Arc<dyn PhysicalExprAdapterFactory>) -> Arc<dyn PhysicalExprAdapterFactory> {
        Arc::new(Self { inner, min_risk: Risk::ChangesValues })
    }

    /// An adapter under which every misfit value fails as [`Unconvertible`], unlike a failure of the query's own casts.
    pub fn checking_every_cast(inner: Arc<dyn PhysicalExprAdapterFactory>) -> Arc<dyn PhysicalExprAdapterFactory> {
        Arc::new(Self { inner, min_risk: Risk::Fails })
    }
}

impl PhysicalExprAdapterFactory for LosslessAdapterFactory {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let mut is_at_risk = false;
        let target = |(position, field): (usize, &FieldRef)| {
            let in_place = file.fields().get(position).filter(|stored| stored.name() == field.name());
            let Some(stored) = in_place.or_else(|| Some(file.fields().find(field.name())?.1)) else {
                return field.clone();
            };
            if stored.data_type() != field.data_type() {
                is_at_risk |= has_required_member(stored.data_type())
                    || Risk::of(stored.data_type(), field.data_type()) >= self.min_risk;
            } else if stored.is_nullable() != field.is_nullable() {
                // A cast that only allows NULL would keep Bloom filters and statistics from being used.
                return Arc::new(Field::clone(field).with_nullable(stored.is_nullable()));
            }
            field.clone()
        };
        let targets = table.fields().iter().enumerate().map(target).collect_vec();
        let inner =
            self.inner.create(Arc::new(Schema::new_with_metadata(targets, table.metadata().clone())), file.clone())?;
        Ok(if is_at_risk { Arc::new(Adapter { inner, file, min_risk: self.min_risk }) } else { inner })
    }
}

#[derive(Debug)]
struct Adapter {
    inner: Arc<dyn PhysicalExprAdapter>,
    file: SchemaRef,
    min_risk: Risk,
}

impl PhysicalExprAdapter for Adapter {
    /// Each column or field is adapted by itself, so every cast in the result is an adapter's and not the query's.
    fn rewrite(&self, expr: Expr) -> Result<Expr> {
        expr.transform_down(|part| {
            let column = field_access(&part).map_or(&part, |(base, _)| base);
            let Some(column) = column.downcast_ref::<Column>().map(|column| column.name().to_owned()) else {
                return Ok(Transformed::no(part));
            };
            let adapted = self.inner.rewrite(part).map_err(|error| external(Unconvertible(cause(&error))))?;
            let checked = adapted.transform_up(|part| self.checked(part, &column)).data()?;
            Ok(Transformed::new(checked, true, TreeNodeRecursion::Jump))
        })
        .data()
    }
}

impl Adapter {
    fn checked(&self, expr: Expr, column: &str) -> Result<Transformed<Expr>> {
        let Some(cast) = expr.downcast_ref::<CastExpr>().filter(|cast| !cast.expr().is::<Literal>()) else {
            return Ok(Transformed::no(expr));
        };
        let stored = cast.expr().data_type(&self.file)?;
        let lacks_nulls = field_access(cast.expr()).is_some() || has_required_member(&stored);
        if !lacks_nulls && Risk::of(&stored, cast.cast_type()) < self.min_risk {
            return Ok(Transformed::no(expr));
        }
        let conversion =
            Conversion { stored: [cast.expr().clone()], target: cast.target_field().clone(), column: column.into() };
        Ok(Transformed::yes(Arc::new(conversion)))
    }
}
