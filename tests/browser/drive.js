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

const names = () => page.locator("#containers tbody tr:visible td:first-child").allTextContents();
const picture = (name) => pictures && page.screenshot({ path: `${pictures}/${name}.png`, fullPage: true });
const fitsTheScreen = () => page.evaluate(() => document.documentElement.scrollWidth <= innerWidth);

await page.goto(address);
assert.equal((await names()).length, 18);
await picture("fleet");

const boot = page.locator("#containers th button", { hasText: "Boot" });
await boot.click();
assert.equal((await names())[0], "shop/checkout/tomcat");
await boot.click();
assert.equal((await names()).at(-1), "shop/checkout/tomcat");

await page.fill("#search", "LEAK data");
assert.deepEqual(await names(), ["data/notifier/app"]);
await page.fill("#search", "");

await page.locator("#namespaces a", { hasText: "shop" }).click();
await page.locator("#fleet").waitFor({ state: "hidden" });
assert.equal((await names()).length, 7);
await picture("namespace");

await page.locator("#containers a", { hasText: "shop/checkout/tomcat" }).click();
await page.locator("#details svg").nth(1).waitFor();
assert.match(await page.locator("#details").innerText(), /startup-throttled/);
await page.locator(".copy").click();
await page.locator(".copy", { hasText: "Copied" }).waitFor();
assert.match(await page.evaluate(() => navigator.clipboard.readText()), /^resources:\n {2}requests:\n {4}cpu: "\d+m"/);
await picture("workload");

const chartPaper = () => page.locator("#details svg rect").first().evaluate((rect) => getComputedStyle(rect).fill);
await page.emulateMedia({ colorScheme: "dark" });
assert.notEqual(await chartPaper(), "rgb(255, 255, 255)");
await picture("dark");
await page.emulateMedia({ media: "print" });
assert.equal(await chartPaper(), "rgb(255, 255, 255)");
await picture("print");

await page.emulateMedia({ media: "screen", colorScheme: "light" });
await page.setViewportSize({ width: 390, height: 800 });
assert.ok(await fitsTheScreen());
await picture("phone");
await page.locator("#trail a").first().click();
await page.locator("#fleet").waitFor();
assert.ok(await fitsTheScreen());

await browser.close();
assert.deepEqual(faults, []);
