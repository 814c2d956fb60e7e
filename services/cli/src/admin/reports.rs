//! `admin reports`: prints the reports that are not acknowledged, and may acknowledge them.

use std::io::{self, Write};

use hushnet_proto::{AcknowledgeReportsRequest, ListReportsRequest, Report, WatchReportsRequest};
use hushnet_protocol::report_json;

use super::Api;
use crate::process::{Failure, Outcome, say, warn};

/// The most ids that one call acknowledges.
const IDS_PER_CALL: usize = 50;

fn line_of(report: &Report, json: bool) -> String {
    if json {
        return report_json(report);
    }
    let Report { id, area, tick, json } = report;
    format!("{id}  {area}  {tick}  {json}").replace(hushnet_base::is_unprintable, "?")
}

/// Fails if the line cannot be written, so that a report which nobody has got is not acknowledged.
fn print(line: &str) -> Outcome {
    let mut out = io::stdout().lock();
    let written = writeln!(out, "{line}").and_then(|()| out.flush());
    written.map_err(|cause| Failure::run(format!("cannot print the reports: {cause}")))
}

async fn acknowledge(api: &mut Api, reports: &[Report]) -> Outcome {
    for some in reports.chunks(IDS_PER_CALL) {
        let ids = some.iter().map(|report| report.id.clone()).collect();
        let answer = api.acknowledge_reports(AcknowledgeReportsRequest { ids }).await?;
        for node in &answer.get_ref().unreachable {
            warn(format_args!("reports may be delivered again by {node}"));
        }
    }
    Ok(())
}

/// Prints all that are there now. With `json`, they are one object.
pub(super) async fn list(api: &mut Api, acks: bool, json: bool) -> Outcome {
    let (mut reports, mut unreachable) = (Vec::new(), Vec::new());
    let mut request = ListReportsRequest::default();
    loop {
        let page = api.list_reports(request).await?.into_inner();
        reports.extend(page.reports);
        unreachable.extend(page.unreachable);
        if page.next_page_token.is_empty() {
            break;
        }
        request = ListReportsRequest { page_token: page.next_page_token };
    }
    unreachable.sort();
    unreachable.dedup();
    let lines: Vec<_> = reports.iter().map(|report| line_of(report, json)).collect();
    if json {
        let (all, unreachable) = (lines.join(","), serde_json::Value::from(unreachable));
        print(&format!(r#"{{"reports":[{all}],"unreachable":{unreachable}}}"#))?;
    } else {
        if lines.is_empty() {
            say("no reports")
        } else {
            print(&lines.join("\n"))?
        }
        unreachable.iter().for_each(|node| warn(format_args!("the results leave out {node}")));
    }
    if acks { acknowledge(api, &reports).await } else { Ok(()) }
}

/// Prints one to a line, until the process is stopped.
pub(super) async fn follow(api: &mut Api, acks: bool, json: bool) -> Outcome {
    let mut stream = api.watch_reports(WatchReportsRequest {}).await?.into_inner();
    while let Some(report) = stream.message().await? {
        print(&line_of(&report, json))?;
        if acks {
            acknowledge(api, &[report]).await?;
        }
    }
    Ok(())
}
