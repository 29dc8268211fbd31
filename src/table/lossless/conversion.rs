//! A cast that keeps every value, or fails.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, make_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{can_cast_types, cast, nullif};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type, Schema, TimeUnit};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::nested_struct::cast_column;
use datafusion::error::Result;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use itertools::Itertools;

use super::risk::{Risk, has_required_member};
use super::schema::permissive_type;
use crate::error::{bail, cause, external};
use crate::key::logical_type;

pub(super) type Expr = Arc<dyn PhysicalExpr>;

/// The error for a file's value that the table's type cannot hold. The caller that knows the file adds its name.
#[derive(Debug)]
pub(in crate::table) struct Unconvertible(pub(super) String);

impl fmt::Display for Unconvertible {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: register the table with a type that holds it, or rewrite the file", self.0)
    }
}

impl Error for Unconvertible {}

/// Splits `base['a']['b']` into its base and field names.
pub(in crate::table) fn field_access(expr: &Expr) -> Option<(&Expr, Vec<&str>)> {
    let (base, names) = ScalarFunctionExpr::try_downcast_func::<GetFieldFunc>(expr.as_ref())?.args().split_first()?;
    let names = names.iter().map(|name| name.downcast_ref::<Literal>()?.value().try_as_str()?);
    Some((base, names.collect::<Option<_>>()?))
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Conversion {
    /// A column of the file, or a field of one. It stays a child expression, so that the scan reads only that field.
    pub stored: [Expr; 1],
    pub target: FieldRef,
    pub column: String,
}

impl Conversion {
    /// Evaluates the stored values, making each NULL wherever an enclosing struct is.
    fn stored_values(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let evaluate = |expr: &Expr| expr.evaluate(batch)?.into_array(batch.num_rows());
        let mut values = evaluate(&self.stored[0])?;
        if let Some((base, names)) = field_access(&self.stored[0]) {
            let mut parent = evaluate(base)?;
            for name in names {
                let Some(member) = parent.as_struct_opt().and_then(|parent| parent.column_by_name(name)).cloned()
                else {
                    break;
                };
                values = masked(values, parent.nulls())?;
                parent = member;
            }
        }
        if has_required_member(values.data_type()) {
            values = with_inherited_nulls(cast(&values, &permissive_type(values.data_type()))?)?;
        }
        Ok(values)
    }

    fn converted(&self, stored: &ArrayRef) -> Result<ArrayRef> {
        let wanted = self.target.data_type();
        let unconvertible = |what: String| {
            let (column, stored) = (&self.column, stored.data_type());
            external(Unconvertible(format!(
                "its column {column} is {stored}, and the table's {wanted} cannot hold {what}"
            )))
        };
        let converted = cast_column(stored, wanted, &DEFAULT_CAST_OPTIONS)
            .map_err(|error| unconvertible(format!("one of its values ({})", cause(&error))))?;
        match first_changed_value(stored, &converted)? {
            Some(value) => Err(unconvertible(format!("its value {value}"))),
            None => Ok(converted),
        }
    }
}

/// Parses `text` as `data_type`, and fails if that would round or truncate it.
pub(in crate::table) fn parse_exactly(text: &str, data_type: &DataType) -> Result<ScalarValue> {
    let value = ScalarValue::try_from_string(text.into(), data_type)?;
    if Risk::of(&DataType::Utf8, data_type) == Risk::ChangesValues
        && first_changed_value(&ScalarValue::from(text).to_array()?, &value.to_array()?)?.is_some()
    {
        bail!(Invalid, "{data_type} cannot hold {text}");
    }
    Ok(value)
}

fn masked(values: ArrayRef, nulls: Option<&NullBuffer>) -> Result<ArrayRef> {
    Ok(match nulls.filter(|_| !values.data_type().is_null()) {
        Some(nulls) => nullif(&values, &BooleanArray::new(!nulls.inner(), None))?,
        None => values,
    })
}

/// Makes the members of each NULL struct in `values` NULL too. All fields must allow NULL.
fn with_inherited_nulls(values: ArrayRef) -> Result<ArrayRef> {
    if !values.data_type().is_nested() {
        return Ok(values);
    }
    let data = values.to_data();
    let own_nulls = values.as_struct_opt().and_then(Array::nulls);
    let children =
        data.child_data().iter().map(|child| with_inherited_nulls(masked(make_array(child.clone()), own_nulls)?));
    let children = children.map_ok(|child| child.into_data()).try_collect()?;
    Ok(make_array(data.into_builder().child_data(children).build()?))
}

/// Finds a value of `stored` that the conversion has changed.
fn first_changed_value(stored: &ArrayRef, converted: &ArrayRef) -> Result<Option<String>> {
    if Risk::of(stored.data_type(), converted.data_type()) < Risk::ChangesValues {
        return Ok(None);
    }
    if stored.data_type().is_nested() || converted.data_type().is_nested() {
        let mut changed = inner_pairs(stored, converted).into_iter().map(|(a, b)| first_changed_value(&a, &b));
        return changed.find_map(Result::transpose).transpose();
    }
    // Both are compared in a type that holds whatever the file has.
    let common = match (logical_type(stored.data_type()), logical_type(converted.data_type())) {
        (DataType::Utf8, DataType::Date32) => DataType::Timestamp(TimeUnit::Microsecond, None),
        (DataType::Utf8, _) => DataType::Decimal256(76, 38),
        (stored, _) if stored.is_floating() => DataType::Float64,
        (stored, _) => stored,
    };
    if !can_cast_types(converted.data_type(), &common) {
        return Ok(None);
    }
    let before = cast(stored, &common)?;
    // A float counts as kept if the converted value rounds back to it.
    let back = if stored.data_type().is_floating() { &cast(converted, stored.data_type())? } else { converted };
    let after = cast(back, &common)?;
    let row = match (before.as_primitive_opt::<Float64Type>(), after.as_primitive_opt::<Float64Type>()) {
        (Some(before), Some(after)) => {
            let are_nan = |a: Option<f64>, b: Option<f64>| a.is_some_and(f64::is_nan) && b.is_some_and(f64::is_nan);
            before.iter().zip(after).position(|(a, b)| a != b && !are_nan(a, b))
        }
        _ => distinct(&before, &after)?.values().set_indices().next(),
    };
    Ok(row.map(|row| array_value_to_string(stored, row)).transpose()?)
}

/// Pairs each child array of `stored` with its counterpart in `converted`.
fn inner_pairs(stored: &ArrayRef, converted: &ArrayRef) -> Vec<(ArrayRef, ArrayRef)> {
    if let (Some(stored), Some(converted)) = (stored.as_struct_opt(), converted.as_struct_opt()) {
        let pair = |name: &str| Some((stored.column_by_name(name)?.clone(), converted.column_by_name(name)?.clone()));
        return converted.column_names().into_iter().filter_map(pair).collect();
    }
    let inner = |values: &ArrayRef| match values.as_map_opt() {
        Some(map) => vec![map.keys().clone(), map.values().clone()],
        None => values.to_data().child_data().iter().cloned().map(make_array).collect(),
    };
    inner(stored).into_iter().zip(inner(converted)).filter(|(a, b)| a.len() == b.len()).collect()
}

impl fmt::Display for Conversion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "convert({} AS {})", self.stored[0], self.target.data_type())
    }
}

impl PhysicalExpr for Conversion {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(self.target.clone())
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.converted(&self.stored_values(batch)?).map(ColumnarValue::Array)
    }

    fn children(&self) -> Vec<&Expr> {
        self.stored.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        Ok(Arc::new(Self { stored: [children[0].clone()], target: self.target.clone(), column: self.column.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
