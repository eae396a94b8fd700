//! The report's plots, and what each of them shows.

mod bars;
mod canvas;
mod curves;

use std::{fs, io, path::Path};

use self::{
    bars::{Bar, Group},
    curves::{Curve, Scale, XAxis},
};
use super::{
    comparison::{Comparison, Series, median},
    measure::{CPU, Measure, P50, P99, PAYLOAD},
    tables::load_rows,
};
use crate::compare::{
    results::{Subject, Variant},
    row::Row,
};

const FOLDER: &str = "performance";
/// Each with whether it is dashed.
const LATENCIES: &[(Measure, bool)] = &[(P99, false), (P50, true)];

pub struct Plots {
    pub throughput: Plot,
    pub cpu: Plot,
    pub offered_load: Plot,
    pub percentiles: Plot,
    pub retention: Plot,
    pub cores: [Plot; 3],
}

pub struct Plot {
    file: &'static str,
    title: &'static str,
    /// Absent if the runs gave nothing to draw.
    svg: Option<String>,
}

impl Plots {
    pub fn draw(comparison: &Comparison<'_>) -> anyhow::Result<Plots> {
        Ok(Plots {
            throughput: throughput(comparison)?,
            cpu: cpu(comparison)?,
            offered_load: offered_load(comparison)?,
            percentiles: percentiles(comparison)?,
            retention: retention(comparison)?,
            cores: [
                cores(
                    comparison,
                    Row::CoresTutorial,
                    "cores-tutorial.svg",
                    "Rate against cores: tutorial",
                )?,
                cores(
                    comparison,
                    Row::CoresUnbatched,
                    "cores-unbatched.svg",
                    "Rate against cores: unbatched",
                )?,
                cores(comparison, Row::CoresKeyed, "cores-keyed.svg", "Rate against cores: keyed")?,
            ],
        })
    }

    /// Also removes an earlier report's plots that this one lacks.
    pub fn save(&self, out_dir: &Path) -> io::Result<()> {
        let folder = out_dir.join(FOLDER);
        fs::create_dir_all(&folder)?;
        let Plots { throughput, cpu, offered_load, percentiles, retention, cores } = self;
        for plot in [throughput, cpu, offered_load, percentiles, retention].into_iter().chain(cores)
        {
            let path = folder.join(plot.file);
            match &plot.svg {
                Some(svg) => fs::write(path, svg)?,
                None if path.exists() => fs::remove_file(path)?,
                None => {}
            }
        }
        Ok(())
    }
}

impl Plot {
    /// The Markdown that shows it.
    pub fn image(&self) -> Option<String> {
        self.svg.as_ref().map(|_| format!("![{}]({FOLDER}/{})", self.title, self.file))
    }
}

fn throughput(comparison: &Comparison<'_>) -> anyhow::Result<Plot> {
    let title = "Throughput: longer is better";
    let mut rows = load_rows(comparison);
    // Their rate is what was offered.
    rows.retain(|row| !matches!(row, Row::Paced | Row::FanOut | Row::ClusterPaced));
    let svg = bars::draw(comparison, title, PAYLOAD, &groups(comparison, rows, PAYLOAD))?;
    Ok(Plot { file: "throughput.svg", title, svg })
}

fn cpu(comparison: &Comparison<'_>) -> anyhow::Result<Plot> {
    let title = "Broker CPU per record: shorter is better";
    let svg = bars::draw(comparison, title, CPU, &groups(comparison, load_rows(comparison), CPU))?;
    Ok(Plot { file: "cpu.svg", title, svg })
}

fn offered_load(comparison: &Comparison<'_>) -> anyhow::Result<Plot> {
    let title = "Latency against offered load: p99 (solid) and median (dashed)";
    let axis = XAxis { name: "Offered MB/s", scale: Scale::Logarithmic, label: whole };
    let svg = curves::draw(
        comparison,
        title,
        &axis,
        P99.unit,
        &by_variant(comparison, Row::OfferedLoad, LATENCIES),
    )?;
    Ok(Plot { file: "offered-load.svg", title, svg })
}

fn retention(comparison: &Comparison<'_>) -> anyhow::Result<Plot> {
    let title = "Latency while retention deletes segments: p99 (solid) and median (dashed)";
    let axis = XAxis { name: "Minute", scale: Scale::Linear, label: whole };
    let svg = curves::draw(
        comparison,
        title,
        &axis,
        P99.unit,
        &by_variant(comparison, Row::PacedRetention, LATENCIES),
    )?;
    Ok(Plot { file: "retention.svg", title, svg })
}

fn cores(
    comparison: &Comparison<'_>,
    row: Row,
    file: &'static str,
    title: &'static str,
) -> anyhow::Result<Plot> {
    let name = if comparison.is_external() { "The load's cores" } else { "The broker's cores" };
    let axis = XAxis { name, scale: Scale::Logarithmic, label: whole };
    let curves = by_variant(comparison, row, &[(PAYLOAD, false)]);
    Ok(Plot { file, title, svg: curves::draw(comparison, title, &axis, PAYLOAD.unit, &curves)? })
}

/// A quantile is drawn at the number of records of which one is slower, to spread the tail out.
fn percentiles(comparison: &Comparison<'_>) -> anyhow::Result<Plot> {
    let title = "Latency by percentile, at 10 MB/s in 1,000 requests a second";
    let curve = |subject| {
        let series = warm(comparison, Row::Paced, subject, None)?;
        let at = |quantile| {
            let pairs = series.runs.iter().flat_map(|run| &run.percentiles);
            median(pairs.filter(|pair| pair.0 == quantile).map(|pair| pair.1))
        };
        let quantiles = series.runs.first()?.percentiles.iter().map(|pair| pair.0);
        let points = quantiles.filter_map(|q| Some((1.0 / (1.0 - q), at(q)?))).collect();
        Some(Curve { subject, points, is_dashed: false })
    };
    let curves: Vec<_> = comparison.subjects(Row::Paced).into_iter().filter_map(curve).collect();
    let label = |one_in: f64| format!("{}%", (1e6 - 1e6 / one_in).round() / 1e4);
    let axis = XAxis { name: "Percentile", scale: Scale::Decades, label };
    Ok(Plot {
        file: "percentiles.svg",
        title,
        svg: curves::draw(comparison, title, &axis, P99.unit, &curves)?,
    })
}

fn groups(comparison: &Comparison<'_>, rows: Vec<Row>, measure: Measure) -> Vec<Group> {
    let group = |row| {
        let bar = |subject| {
            let series = warm(comparison, row, subject, None)?;
            Some(Bar { subject, median: series.median(measure)?, range: series.range(measure)? })
        };
        Group { row, bars: comparison.subjects(row).into_iter().filter_map(bar).collect() }
    };
    rows.into_iter().map(group).filter(|group| !group.bars.is_empty()).collect()
}

fn by_variant(comparison: &Comparison<'_>, row: Row, measures: &[(Measure, bool)]) -> Vec<Curve> {
    let curve = |subject, measure, is_dashed| {
        let point = |variant: Option<Variant>| {
            let (Variant::OfferedMegabytes(x) | Variant::Minute(x) | Variant::Cores(x)) = variant?
            else {
                return None;
            };
            Some((f64::from(x), warm(comparison, row, subject, variant)?.median(measure)?))
        };
        let points = comparison.variants(row).into_iter().filter_map(point).collect();
        Curve { subject, points, is_dashed }
    };
    let subjects = comparison.subjects(row).into_iter();
    subjects.flat_map(|subject| measures.iter().map(move |it| curve(subject, it.0, it.1))).collect()
}

/// Drawing a JVM that was compiling would invite the ratio that the tables refuse.
fn warm<'a>(
    comparison: &Comparison<'a>,
    row: Row,
    subject: Subject,
    variant: Option<Variant>,
) -> Option<Series<'a>> {
    Some(comparison.series(row, subject, variant)).filter(|series| !series.is_compiling())
}

fn whole(value: f64) -> String {
    format!("{value:.0}")
}
