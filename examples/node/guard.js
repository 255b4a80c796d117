// The guard's API, one job at a time.

import { setTimeout as sleep } from "node:timers/promises";

const { LEASEGUARD_URL, LEASEGUARD_TOKEN, POLL_SECONDS = 5 } = process.env;
export const isConfigured = Boolean(LEASEGUARD_URL && LEASEGUARD_TOKEN);

// The answer gains `now`, by the guard's clock, since this machine's may be off.
export async function guard(agent, method, path = "", body = undefined) {
  const url = `${LEASEGUARD_URL.replace(/\/+$/, "")}/v1/jobs/${encodeURIComponent(agent)}${path}`;
  const response = await fetch(url, {
    method,
    headers: { authorization: `Bearer ${LEASEGUARD_TOKEN}` },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(35_000),
  });
  if (response.ok) {
    return { ...(await response.json()), now: Date.parse(response.headers.get("date")) };
  }
  const { status } = response;
  const problem = await response.json().catch(() => ({})); // A gateway's may not be JSON.
  throw Object.assign(new Error(problem.detail ?? `the guard answered ${status}`), { status });
}

// The job once `isDone` holds, or null if that takes over `minutes`.
export async function waitFor(job, minutes, isDone) {
  const end = job.now + minutes * 60_000;
  while (!isDone(job)) {
    if (job.now > end) return null;
    await sleep(POLL_SECONDS * 1000);
    job = await guard(job.id, "GET");
  }
  return job;
}

export function complain(agent, error) {
  console.error(`${agent}: ${error.cause?.message ?? error.message}`);
}
