// Runs the host's own deploy command, without the host's secrets and for a limited time.

import { spawn } from "node:child_process";
import { once } from "node:events";

const { LEASEGUARD_URL, LEASEGUARD_TOKEN, WEBHOOK_SECRET, ...environment } = process.env;
const SECONDS = Number(process.env.DEPLOY_TIMEOUT_SECONDS) || 600;
const running = new Set();

// The whole group must end, or a child of the command could still take a lease later.
function kill(child) {
  try {
    process.kill(-child.pid, "SIGKILL");
  } catch {
    // It has ended already, or never began.
  }
}

// A group of its own does not get the terminal's signals.
process.on("exit", () => running.forEach(kill));
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => process.exit(1));

export async function runCommand([program, ...words], variables) {
  const env = { ...environment, ...variables };
  const child = spawn(program, words, { env, stdio: "inherit", detached: true });
  running.add(child);
  try {
    const timeout = { signal: AbortSignal.timeout(SECONDS * 1000) };
    const [code, signal] = await once(child, "exit", timeout);
    if (code !== 0) throw new Error(`it ended with ${code ?? signal}`);
  } catch (error) {
    kill(child);
    const why = error.name === "AbortError" ? `it took over ${SECONDS} s` : error.message;
    throw new Error(`the deploy failed (${why}); the guard watches for ${variables.DSEQ}`);
  } finally {
    running.delete(child);
  }
}
