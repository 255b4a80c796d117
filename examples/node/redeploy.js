// Decides which events call for a deploy, and bounds how often one is tried.

import { setTimeout as sleep } from "node:timers/promises";
import { deploy, TERMS } from "./deploy.js";
import { complain } from "./guard.js";

const MOST_TRIES = 3;
const { RETRY_SECONDS = 30 } = process.env;
const queues = new Map();

// The guard asks for a deploy when a person resumes an agent, and when it recovers a lost one.
export function callsForDeploy({ type, account, evidence }) {
  return account === TERMS.account && type === "job.resuming" && evidence.way === "owner";
}

// An event may be old, so it counts only while the guard still waits.
const isAwaited = (job) => job.kind === TERMS.kind && job.awaits_deploy;

// The events of one agent take turns, so the second sees what the first has deployed.
export function redeploy({ job: agent }, command) {
  const earlier = queues.get(agent) ?? Promise.resolve();
  queues.set(agent, earlier.then(() => keepTrying(agent, command)));
}

async function keepTrying(agent, command) {
  for (let tries = 1; tries <= MOST_TRIES; tries++) {
    if (tries > 1) await sleep(RETRY_SECONDS * 1000);
    try {
      return await deploy(agent, command, isAwaited);
    } catch (error) {
      complain(agent, error);
    }
  }
  console.error(`${agent} is not tried again after ${MOST_TRIES} failures`);
}
