// Drives a page as a reader would, in Chromium: node drive.js PAGE [FOLDER_FOR_SCREENSHOTS]
// The page is from the sample, by `analyze --out` or `report --out`.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const [file, pictures] = process.argv.slice(2);
const address = pathToFileURL(file).href;
const browser = await chromium.launch({ executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim() });
const context = await browser.newContext({ viewport: { width: 1280, height: 900 }, permissions: ["clipboard-read", "clipboard-write"] });
const page = await context.newPage();
const faults = [];
page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
page.on("pageerror", (error) => faults.push(error.message));
page.on("request", (request) => request.url().startsWith(address) || faults.push(`request to ${request.url()}`));

const names = () => page.locator("#containers tbody tr:visible td:first-child a").allTextContents();
const picture = (name, of = page) => pictures && of.screenshot({ path: `${pictures}/${name}.png`, fullPage: true });
const header = (title) => page.locator("#containers th button", { hasText: title });
const view = page.locator("article:visible");

async function open(route) {
  await page.goto("about:blank");
  await page.goto(address + route);
  await page.locator("#tally:not(:empty)").waitFor({ state: "attached" });
}

async function sortsAndSearches() {
  await open("");
  assert.equal((await names()).length, 18);
  await picture("fleet");
  await header("Boot").click();
  assert.equal((await names())[0], "shop/checkout/tomcat");
  await header("Boot").click();
  assert.equal((await names()).at(-1), "shop/checkout/tomcat");
  await header("Memory request").click();
  assert.match((await names())[0], /^shop\/(catalog|api-gateway)\//);

  await page.fill("#search", "LEAK data");
  assert.deepEqual(await names(), ["data/notifier/app"]);
  for (const word of ["critical", "boot-holds-request"]) {
    await page.fill("#search", word);
    const found = (await names()).length;
    assert.ok(found > 0 && found < 18, word);
  }
  await page.locator("#namespaces a", { hasText: "shop" }).click();
  await page.locator("#fleet").waitFor({ state: "hidden" });
  assert.equal((await names()).length, 7);
  await picture("namespace");
}

async function keepsTheViewAndThePlace() {
  await open("");
  await header("Boot").click();
  await page.fill("#search", "a");
  const last = page.locator("#containers tbody tr:visible a").last();
  await last.focus();
  const state = async () => [await names(), await page.inputValue("#search"), await page.evaluate(() => scrollY)];
  const [before, shared] = [await state(), page.url()];
  assert.ok(before[2] > 0);
  for (let round = 0; round < 5; round++) {
    await last.press("Enter");
    await view.waitFor();
    await page.goBack();
    await page.locator("#fleet").waitFor();
    assert.deepEqual(await state(), before);
  }
  await page.reload();
  assert.deepEqual(await state(), before);
  await open(shared.slice(address.length));
  assert.deepEqual((await state()).slice(0, 2), before.slice(0, 2));
}

async function copiesTheRightContainer() {
  await open("");
  await page.locator("#containers a", { hasText: "data/ingest/app" }).click();
  await view.locator(".copy").press("Enter");
  await view.locator(".copy", { hasText: "Copied" }).waitFor();
  assert.match(await view.innerText(), /For container app:/);
  assert.match(await page.evaluate(() => navigator.clipboard.readText()), /^resources:\n {2}requests:\n {4}cpu: "\d+m"\n {4}memory: "83Mi"/);
  await page.locator("#trail a", { hasText: "init container migrate" }).click();
  await view.getByText("For init container migrate:").waitFor();
  await open("#/data/Deployment/ingest");
  assert.match(await view.locator("h2").first().innerText(), /^data\/ingest\/app/);
}

async function drawsKillsInEachScheme() {
  await open("#/shop/Deployment/search");
  assert.ok(await view.locator('svg [stroke="#D55E00"][stroke-width="1"]').count());
  await picture("workload");
  const paper = () => view.locator("svg path").first().evaluate((path) => getComputedStyle(path).fill);
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await paper(), "rgb(255, 255, 255)");
  await picture("dark");
  await page.emulateMedia({ media: "print" });
  assert.equal(await paper(), "rgb(255, 255, 255)");
  await open("");
  assert.equal(await page.locator(".namespace:visible").count(), 3);
  await picture("print");
  await page.emulateMedia({ media: "screen", colorScheme: "light" });
}

async function fitsAPhone() {
  await page.setViewportSize({ width: 390, height: 800 });
  for (const [name, route] of [["phone", ""], ["phone-namespace", "#/shop"], ["phone-workload", "#/shop/Deployment/search"]]) {
    await open(route);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    const sizes = await page.locator("svg text:visible").evaluateAll((texts) => texts.map((text) => parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a));
    assert.ok(Math.min(...sizes) >= 10, name);
    assert.ok(await page.locator("#containers .flag:visible").evaluateAll((flags) => flags.every((flag) => flag.getBoundingClientRect().right <= innerWidth)));
    await picture(name);
  }
}

async function readsWithoutScripts() {
  const plain = await (await browser.newContext({ javaScriptEnabled: false })).newPage();
  await plain.goto(address);
  assert.ok((await plain.locator("svg:visible").count()) > 18);
  const targets = await Promise.all((await plain.locator('a[href^="#/"]').all()).map((link) => link.getAttribute("href")));
  assert.ok(targets.length > 18);
  for (const target of new Set(targets)) assert.ok(await plain.locator(`[id="${target.slice(1)}"]`).isVisible(), target);
}

for (const step of [sortsAndSearches, keepsTheViewAndThePlace, copiesTheRightContainer, drawsKillsInEachScheme, fitsAPhone, keepsTheViewAndThePlace, readsWithoutScripts]) {
  await step();
}
await browser.close();
assert.deepEqual(faults, []);
