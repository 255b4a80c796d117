// One deploy of an agent at a time: the guard cannot tell one under way from one that failed.
// This holds among the processes of one machine. With several, lock a row in your database.

import { mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

function isAlive(pid) {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return error.code === "EPERM";
  }
}

// Each process signs in before it looks for others, so two can never both see nobody.
export async function withLock(agent, work) {
  const folder = join(tmpdir(), `leaseguard-deploy-${encodeURIComponent(agent)}`);
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, String(process.pid)), "");
  try {
    for (const pid of readdirSync(folder).map(Number)) {
      if (pid === process.pid) continue;
      if (isAlive(pid)) throw new Error(`process ${pid} is deploying it, according to ${folder}`);
      rmSync(join(folder, String(pid)), { force: true });
    }
    return await work();
  } finally {
    rmSync(join(folder, String(process.pid)), { force: true });
  }
}
