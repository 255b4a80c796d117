// Decides which events call for a deploy, and bounds how often one is tried.

import { setTimeout as sleep } from "node:timers/promises";
import { deploy, TERMS } from "./deploy.js";
import { complain } from "./guard.js";

const MOST_TRIES = 3;
const MOST_A_DAY = 3;
const { RETRY_SECONDS = 30 } = process.env;
const queues = new Map();
const redeploys = new Map();

export function callsForDeploy({ type, account, evidence }) {
  if (account !== TERMS.account) return false;
  if (type === "job.lost") return !evidence.asked; // Otherwise its owner closed or released it.
  return type === "job.resuming" && evidence.way === "owner";
}

// An event may be old, so it counts only while the job is still as the event left it.
function isCurrent({ type, evidence }, job) {
  if (job.kind !== TERMS.kind) return false;
  if (type === "job.resuming") return job.awaits_deploy;
  return job.state === "lost" && job.reason === evidence.reason;
}

// The events of one agent take turns, so the second sees what the first has deployed.
export function redeploy(event, command) {
  const earlier = queues.get(event.job) ?? Promise.resolve();
  queues.set(event.job, earlier.then(() => withinLimit(event, command)));
}

// A provider may drop each new lease too, so only a person's resume is exempt from the count.
async function withinLimit(event, command) {
  const agent = event.job;
  const today = (redeploys.get(agent) ?? []).filter((at) => at > Date.now() - 86_400_000);
  if (event.type === "job.lost" && today.length >= MOST_A_DAY) {
    return console.error(`${agent} is not tried again after ${MOST_A_DAY} losses in a day`);
  }
  const wasNeeded = await keepTrying(event, command);
  if (wasNeeded && event.type === "job.lost") redeploys.set(agent, [...today, Date.now()]);
}

async function keepTrying(event, command) {
  for (let tries = 1; tries <= MOST_TRIES; tries++) {
    if (tries > 1) await sleep(RETRY_SECONDS * 1000);
    try {
      const dseq = await deploy(event.job, command, (job) => isCurrent(event, job));
      return Boolean(dseq) || tries > 1; // A try that failed may have deployed all the same.
    } catch (error) {
      complain(event.job, error);
    }
  }
  console.error(`${event.job} is not tried again after ${MOST_TRIES} failures`);
  return true;
}
