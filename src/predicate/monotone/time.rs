//! Bounds through casts, truncation and shifts of dates and timestamps.
//!
//! These are not monotonic across a clock change. But each moves its argument by a bounded time, which is widened by
//! the zone's offsets near the tested value.

use std::ops::RangeInclusive;

use chrono::{DateTime, Offset, TimeZone};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions::datetime::date_bin::DateBinFunc;
use datafusion::functions::datetime::date_trunc::DateTruncFunc;
use datafusion::functions::datetime::from_unixtime::FromUnixtimeFunc;
use datafusion::functions::datetime::to_date::ToDateFunc;
use datafusion::functions::datetime::to_local_time::ToLocalTimeFunc;
use datafusion::functions::datetime::to_timestamp::{
    ToTimestampFunc, ToTimestampMicrosFunc, ToTimestampMillisFunc, ToTimestampNanosFunc, ToTimestampSecondsFunc,
};
use datafusion::functions::datetime::to_unixtime::ToUnixtimeFunc;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, Operator, TryCast};
use itertools::Itertools;

use super::bound::{Bound, type_of};
use crate::key::{KeyType, Value, ValueSet};
use crate::predicate::expr::constant;

type Nanoseconds = i128;

const MICROSECOND: Nanoseconds = 1_000;
const MILLISECOND: Nanoseconds = 1_000 * MICROSECOND;
const SECOND: Nanoseconds = 1_000 * MILLISECOND;
const HOUR: Nanoseconds = 3_600 * SECOND;
const DAY: Nanoseconds = 24 * HOUR;

/// A function of a time, described by how far its result can lie after its argument.
struct Shift<'a> {
    argument: &'a Expr,
    from: Scale,
    to: Scale,
    by: RangeInclusive<Nanoseconds>,
    /// `None` if no zone affects the result.
    offset: Option<(Tz, ZoneOffset)>,
    /// Whether the function may overflow on a time that nanoseconds cannot count: before 1678, or after 2261.
    counts_nanoseconds: bool,
}

/// The unit and time zone of a type's integers.
#[derive(Clone, Copy)]
struct Scale {
    unit: Nanoseconds,
    zone: Option<Tz>,
}

/// What a function does with a zone's offset from UTC.
#[derive(Clone, Copy)]
enum ZoneOffset {
    /// Converts an instant to local time.
    Added,
    /// Converts local time to an instant.
    Removed,
    /// Computes in local time, and returns an instant.
    AddedAndRemoved,
    /// Might do any of the above.
    Unknown,
}

pub(super) fn bound_argument<'a>(wrapper: &'a Expr, results: &ValueSet, schema: &DFSchema) -> Option<Bound<'a>> {
    let shift = match wrapper {
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            cast(expr, &type_of(expr, schema)?, field.data_type())?
        }
        Expr::BinaryExpr(binary) => plus_interval(binary, wrapper, schema)?,
        Expr::ScalarFunction(call) => function(call, wrapper, schema)?,
        _ => return None,
    };
    let integer = |edge: &Value| if let Value::Int(edge) = edge { edge.to_i128() } else { None };
    let possible = results.intersect(&KeyType::of(&type_of(wrapper, schema)?)?.domain());
    let mut ranges = Vec::new();
    for (start, end) in possible.ranges() {
        let first = shift.arguments_giving(integer(start)?);
        let last = shift.arguments_giving(integer(end?)? - 1);
        ranges.push((Value::int(*first.start()), Some(Value::int(last.end() + 1))));
    }
    if shift.counts_nanoseconds {
        let farthest = Nanoseconds::from(i64::MAX) - shift.by.start().abs().max(shift.by.end().abs()) - 2 * DAY;
        let farthest = farthest / shift.from.unit;
        ranges.extend([(Value::Null.successor(), Some(Value::int(-farthest))), (Value::int(farthest), None)]);
    }
    Some(Bound { argument: shift.argument, values: ValueSet::from_ranges(ranges) })
}

impl<'a> Shift<'a> {
    /// A shift that only changes the unit.
    fn new(argument: &'a Expr, from: Scale, to: Scale) -> Self {
        // A timestamp is rounded toward 1970, from either side.
        let lost = (to.unit - from.unit).max(0);
        let by = -lost..=if to.unit == DAY { 0 } else { lost };
        Self { argument, from, to, by, offset: None, counts_nanoseconds: false }
    }

    fn widen_by(self, more: RangeInclusive<Nanoseconds>) -> Self {
        Self { by: self.by.start() + more.start()..=self.by.end() + more.end(), ..self }
    }

    fn with_offset(self, zone: Option<Tz>, offset: ZoneOffset) -> Self {
        Self { offset: zone.map(|zone| (zone, offset)), ..self }
    }

    fn arguments_giving(&self, result: i128) -> RangeInclusive<i128> {
        let result = result * self.to.unit;
        let earliest = result - self.by.end();
        let latest = result - self.by.start();
        let (least, most) = self.offset.map_or((0, 0), |(zone, offset)| {
            let (least, most) = offsets_near(zone, [result, earliest, latest]);
            match offset {
                ZoneOffset::Added => (least, most),
                ZoneOffset::Removed => (-most, -least),
                ZoneOffset::AddedAndRemoved => (least - most, most - least),
                ZoneOffset::Unknown => {
                    let widest = most.max(0) - least.min(0);
                    (-widest, widest)
                }
            }
        });
        (earliest - most + self.from.unit - 1).div_euclid(self.from.unit)..=(latest - least).div_euclid(self.from.unit)
    }
}

/// The least and greatest offset that `zone` has within three days of any of `times`. No offset has ever been a day, or
/// lasted under half a day.
fn offsets_near(zone: Tz, times: [Nanoseconds; 3]) -> (Nanoseconds, Nanoseconds) {
    let offset_at = |time: Nanoseconds| {
        let utc = DateTime::from_timestamp(time.div_euclid(SECOND).try_into().ok()?, 0)?.naive_utc();
        Some(Nanoseconds::from(zone.offset_from_utc_datetime(&utc).fix().local_minus_utc()) * SECOND)
    };
    let samples = times.into_iter().dedup().cartesian_product(-6..=6).map(|(time, step)| time + step * 12 * HOUR);
    let offsets = samples.flat_map(|time| offset_at(time).map_or([-DAY, DAY], |offset| [offset; 2]));
    offsets.minmax().into_option().unwrap_or((-DAY, DAY))
}

impl Scale {
    fn of(data_type: &DataType) -> Option<Self> {
        match data_type {
            DataType::Date32 => Some(Self::counting(DAY)),
            DataType::Timestamp(unit, zone) => {
                Some(Self { unit: unit_length(*unit), zone: zone.as_deref().map(str::parse).transpose().ok()? })
            }
            _ => None,
        }
    }

    fn counting(unit: Nanoseconds) -> Self {
        Self { unit, zone: None }
    }
}

fn unit_length(unit: TimeUnit) -> Nanoseconds {
    match unit {
        TimeUnit::Second => SECOND,
        TimeUnit::Millisecond => MILLISECOND,
        TimeUnit::Microsecond => MICROSECOND,
        TimeUnit::Nanosecond => 1,
    }
}

fn cast<'a>(argument: &'a Expr, from: &DataType, to: &DataType) -> Option<Shift<'a>> {
    // Between a time and an integer, a cast leaves the number as it is.
    if *from == DataType::Int64 || *to == DataType::Int64 {
        let scale = Scale::of(from).or(Scale::of(to))?;
        return Some(Shift::new(argument, scale, scale));
    }
    let (from, to) = (Scale::of(from)?, Scale::of(to)?);
    let shift = Shift::new(argument, from, to);
    Some(match from.zone {
        Some(_) if to.unit == DAY => shift.with_offset(from.zone, ZoneOffset::Added),
        Some(_) => shift,
        None => shift.with_offset(to.zone, ZoneOffset::Removed),
    })
}

fn plus_interval<'a>(
    BinaryExpr { left, op, right }: &'a BinaryExpr,
    sum: &Expr,
    schema: &DFSchema,
) -> Option<Shift<'a>> {
    let (argument, interval) = match (op, constant(right)) {
        (Operator::Plus | Operator::Minus, Some(interval)) => (left, interval),
        (Operator::Plus, None) => (right, constant(left)?),
        _ => return None,
    };
    let (shortest, longest) = interval_lengths(&interval)?.into_inner();
    let (from, to) = (Scale::of(&type_of(argument, schema)?)?, Scale::of(&type_of(sum, schema)?)?);
    let by = if *op == Operator::Plus { shortest..=longest } else { -longest..=-shortest };
    // What is finer than the unit is rounded away.
    let rounding = if longest % to.unit == 0 { 0 } else { to.unit };
    let shift = Shift::new(argument, from, to).widen_by(by).widen_by(-rounding..=rounding);
    Some(shift.with_offset(from.zone, ZoneOffset::AddedAndRemoved))
}

/// The shortest and longest that an interval can be, in local time.
fn interval_lengths(interval: &ScalarValue) -> Option<RangeInclusive<Nanoseconds>> {
    let (months, days, time) = match interval {
        ScalarValue::IntervalYearMonth(Some(months)) => (*months, 0, 0),
        ScalarValue::IntervalDayTime(Some(span)) => (0, span.days, i128::from(span.milliseconds) * MILLISECOND),
        ScalarValue::IntervalMonthDayNano(Some(span)) => (span.months, span.days, span.nanoseconds.into()),
        _ => return None,
    };
    let average = ((f64::from(months) * 365.2425 / 12.0).round() as i128 + i128::from(days)) * DAY + time;
    // Any run of months is within a week of its average length, even if it is cut short at a month's end. And
    // the days are added first, so that a long time after them hides the offset at which they end.
    let slack = if months != 0 || (days != 0 && time.abs() > DAY) { 9 * DAY } else { 0 };
    Some(average - slack..=average + slack)
}

fn function<'a>(call: &'a ScalarFunction, wrapper: &Expr, schema: &DFSchema) -> Option<Shift<'a>> {
    let function = call.func.inner();
    let scale_of = |expr: &Expr| Scale::of(&type_of(expr, schema)?);
    let of_time = |argument: &'a Expr| Some(Shift::new(argument, scale_of(argument)?, scale_of(wrapper)?));
    let shift = match &call.args[..] {
        [unit, time] if function.is::<DateTruncFunc>() => {
            let shift = of_time(time)?.widen_by(1 - longest(constant(unit)?.try_as_str()??)?..=0);
            shift.with_offset(scale_of(time)?.zone, ZoneOffset::AddedAndRemoved)
        }
        [stride, time, ..] if function.is::<DateBinFunc>() => {
            let stride = interval_lengths(&constant(stride)?).filter(|stride| *stride.start() > 0)?;
            let unit = scale_of(wrapper)?.unit;
            of_time(time)?.widen_by(-stride.end() - unit..=unit)
        }
        [time] if function.is::<ToDateFunc>() || function.is::<ToLocalTimeFunc>() => {
            of_time(time)?.with_offset(scale_of(time)?.zone, ZoneOffset::Unknown)
        }
        [time] if function.is::<ToUnixtimeFunc>() => Shift::new(time, scale_of(time)?, Scale::counting(SECOND)),
        [count] => {
            let units = [
                (function.is::<FromUnixtimeFunc>() || function.is::<ToTimestampFunc>(), SECOND),
                (function.is::<ToTimestampSecondsFunc>(), SECOND),
                (function.is::<ToTimestampMillisFunc>(), MILLISECOND),
                (function.is::<ToTimestampMicrosFunc>(), MICROSECOND),
                (function.is::<ToTimestampNanosFunc>(), 1),
            ];
            let (_, unit) = units.into_iter().find(|(is_match, _)| *is_match)?;
            let to =
                scale_of(wrapper).filter(|_| type_of(count, schema).is_some_and(|data_type| data_type.is_integer()))?;
            Shift::new(count, Scale::counting(unit), to).with_offset(to.zone, ZoneOffset::Unknown)
        }
        _ => return None,
    };
    Some(Shift { counts_nanoseconds: true, ..shift })
}

/// The longest that a unit of `date_trunc` can be, in local time.
fn longest(unit: &str) -> Option<Nanoseconds> {
    Some(match unit.to_lowercase().as_str() {
        "microsecond" => MICROSECOND,
        "millisecond" => MILLISECOND,
        "second" => SECOND,
        "minute" => 60 * SECOND,
        "hour" => HOUR,
        "day" => DAY,
        "week" => 7 * DAY,
        "month" => 31 * DAY,
        "quarter" => 92 * DAY,
        "year" => 366 * DAY,
        _ => return None,
    })
}
