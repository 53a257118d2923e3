// All markup comes from the server, where it is escaped. Whatever else is shown goes in as text.
const $ = (selector) => document.querySelector(selector);
const [text, log, draft, status, scroller, completions, panel, trouble] =
  ["text", "log", "draft", "status", "scroller", "completions", "panel", "trouble"].map((id) => $(`#${id}`));
const thread = $("#room").dataset.thread;
const api = `/api/v1/threads/${thread}`;
const Recognition = window.SpeechRecognition ?? window.webkitSpeechRecognition;
const IDLE_REFRESH_MS = 10_000; // for what nobody here asked for, such as a reminder
const made = () => "made" in $("#about").dataset;
const draftKey = () => `hubbub-draft:${made() ? thread : "new"}`;
const sources = new WeakMap(); // each node's markup as it came, before anyone unfolded it
const attached = new Map(); // files, by their chips
let following, editing, listening, unsent;
let refreshing = Promise.resolve(), refreshIsQueued = false;

async function call(method, url, body) {
  const json = body && !(body instanceof Blob);
  const headers = { Accept: "application/json", ...(json && { "Content-Type": "application/json" }) };
  const response = await fetch(url, { method, headers, body: json ? JSON.stringify(body) : body });
  const isJson = response.headers.get("Content-Type")?.includes("json") && response.status !== 204;
  const result = await (isJson ? response.json() : response.text());
  if (response.ok) return result;
  throw Object.assign(new Error(result.detail?.[0]?.msg ?? result.detail ?? response.statusText), { status: response.status });
}

function complain(error) {
  trouble.textContent = error instanceof TypeError ? trouble.dataset.offline : error.message;
}

function keepingToTheEnd(change) {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
  change();
  if (log.querySelector(`[data-id="${draft.dataset.of}"]`)) draft.replaceChildren();
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

// Leaves alone what has not changed, with its focus, selection and open cards.
function update(parent, fresh) {
  const known = new Map([...parent.children].map((node) => [sources.get(node), node]));
  const nodes = [...fresh.children].map((node) => known.get(node.outerHTML) ?? remember(node));
  for (const node of [...parent.children]) if (!nodes.includes(node)) node.remove();
  nodes.forEach((node, index) => parent.children[index] === node || parent.insertBefore(node, parent.children[index] ?? null));
}

function remember(node) {
  sources.set(node, node.outerHTML);
  return node;
}

async function load() {
  refreshIsQueued = false;
  const fresh = new DOMParser().parseFromString(await call("GET", `/chat/${thread}${location.search}`), "text/html");
  if (!fresh.getElementById("about")) return location.reload(); // signed out
  document.title = fresh.title;
  Object.assign($("#about").dataset, fresh.getElementById("about").dataset);
  const focused = $(":focus-visible");
  keepingToTheEnd(() => ["about", "threads", "log", "live"].forEach((id) => update($(`#${id}`), fresh.getElementById(id))));
  follow();
  if (focused && (!focused.isConnected || focused.hidden)) text.focus(); // a button that was pressed by key is gone
}

function refresh() {
  if (!refreshIsQueued) refreshing = refreshing.then(load).catch(complain);
  refreshIsQueued = true;
  return refreshing;
}

function follow() {
  const run = $("#about").dataset.run;
  $("[data-do=stop]").hidden = !run;
  status.ariaBusy = Boolean(run);
  if (following?.run === run && following.readyState !== EventSource.CLOSED) return;
  following?.close();
  draft.replaceChildren();
  status.replaceChildren();
  if (!run) return;
  const events = (following = Object.assign(new EventSource(`/chat/${thread}/runs/${encodeURIComponent(run)}`), { run }));
  const on = (name, act) => events.addEventListener(name, (event) => keepingToTheEnd(() => act(JSON.parse(event.data))));
  on("draft", ({ id, html }) => ([draft.dataset.of, draft.innerHTML] = [id, html]));
  on("status", ({ html }) => (status.innerHTML = html));
  on("message", refresh);
  on("end", () => (events.close(), refresh()));
}

function write(value) {
  text.value = value;
  text.focus();
  typed();
}

// Unlike setting the value, this can be undone.
function replaceDraft(value) {
  text.focus();
  text.select();
  document.execCommand("insertText", false, value);
}

function typed() {
  if (!editing) text.value ? localStorage.setItem(draftKey(), text.value) : localStorage.removeItem(draftKey());
  const start = /^\/\S*$/.test(text.value) && text.value.toLowerCase();
  for (const option of completions.children) {
    option.hidden = !(start && option.dataset.text.startsWith(start));
    option.removeAttribute("aria-current");
  }
  completions.hidden = !completions.querySelector(":scope > :not([hidden])");
}

function chip(label, action) {
  const button = Object.assign(document.createElement("button"), { type: "button", className: "small outline secondary", textContent: label });
  Object.assign(button.dataset, { do: action, text: label });
  return button;
}

function attach(files) {
  for (const file of files) {
    const button = chip(`${file.name} ×`, "detach");
    button.title = $("#attached").dataset.remove;
    attached.set($("#attached").appendChild(button), file);
  }
}

async function makeThread() {
  if (made()) return;
  await call("POST", "/api/v1/threads", { id: thread }).catch((error) => error.status === 409 || Promise.reject(error));
  localStorage.removeItem(draftKey());
  $("#about").dataset.made = "";
  history.replaceState(null, "", `/chat/${thread}`);
  typed();
}

async function say(words, files = []) {
  await makeThread();
  // The same key for a second try, in case the first arrived and only its answer was lost.
  if (unsent?.words !== words) unsent = { words, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  const run = await call("POST", `${api}/messages`, { text: words, files, key: unsent.key });
  unsent = null;
  history.replaceState(null, "", `/chat/${thread}`);
  $("#suggestions").replaceChildren();
  scroller.scrollTop = scroller.scrollHeight;
  refresh();
  if (/^\s*[/!／！]/.test(words)) call("GET", `${api}/runs/${run.id}?wait=true`).then(refresh, complain); // it may not wait its turn
}

const open = (id) => location.assign(`/chat/${id}`);
const messageOf = (button) => button.closest(".message").dataset.id;
const rerun = async (message, words) => open((await call("POST", `${api}/rerun`, { message, text: words })).thread_id);

function setEditing(message) {
  editing = message;
  $("#editing").hidden = !message;
  $("[data-do=attach]").hidden = Boolean(message);
}

const actions = {
  async send() {
    const words = text.value, chips = [...attached.keys()], files = [];
    if (!words.trim() && !chips.length) return;
    if (editing) return rerun(editing, words);
    await makeThread();
    for (const file of chips.map((each) => attached.get(each)))
      files.push((await call("POST", `${api}/uploads?name=${encodeURIComponent(file.name)}`, file)).id);
    await say(words, files);
    chips.forEach(actions.detach);
    write(text.value.startsWith(words) ? text.value.slice(words.length) : text.value); // they may have typed on
  },
  press: (button) => say(button.dataset.text),
  fill: (button) => replaceDraft(button.dataset.text),
  stop: () => call("POST", `${api}/runs/${encodeURIComponent($("#about").dataset.run)}/stop`).then(refresh),
  attach: () => $("#picker").click(),
  detach: (button) => (attached.delete(button), button.remove()),
  edit(button) {
    setEditing(messageOf(button));
    write(button.closest(".message").querySelector(".said")?.textContent ?? "");
  },
  cancel: () => (setEditing(null), write(localStorage.getItem(draftKey()) ?? "")),
  regenerate: (button) => rerun(messageOf(button)),
  branch: async (button) => open((await call("POST", `${api}/branch`, { through: messageOf(button) })).id),
  async rename(button) {
    const title = prompt(button.textContent, button.dataset.text);
    if (title !== null) await call("PATCH", api, { title }).then(refresh);
  },
  async remove(button) {
    if (!confirm(button.dataset.text)) return;
    await call("DELETE", api);
    localStorage.removeItem(draftKey());
    location.assign("/chat");
  },
  async panel(button) {
    panel.querySelector("article > div").innerHTML = await call("GET", button.dataset.url);
    panel.close(); // so that one which is open already takes the focus again
    panel.showModal();
  },
  save: (button) => call("PUT", button.dataset.url, { text: $("#source").value }).then(() => panel.close()),
  async suggest() {
    if (made()) $("#suggestions").replaceChildren(...(await call("POST", `${api}/suggestions`)).map((each) => chip(each, "fill")));
  },
  async polish() {
    if (!text.value.trim()) return;
    await makeThread();
    const before = text.value, polished = await call("POST", `${api}/polish`, { text: before });
    if (text.value === before) replaceDraft(polished.text);
  },
  dictate(button) {
    if (listening) return listening.stop();
    listening = Object.assign(new Recognition(), { lang: navigator.language, continuous: true });
    listening.onresult = ({ results, resultIndex }) => {
      for (const [{ transcript }] of [...results].slice(resultIndex)) // Chinese takes no space between phrases
        write(text.value + (/[^\s\u3000-\uffff]$/.test(text.value) ? " " : "") + transcript.trim());
    };
    listening.onerror = (event) => complain(new Error(`${button.textContent}: ${event.error}`));
    listening.onend = () => ([listening, button.ariaPressed] = [null, false]);
    listening.start();
    button.ariaPressed = true;
  },
};

$("main").addEventListener("click", async (event) => {
  const button = event.target.closest("button[data-do]");
  if (!button) return;
  event.preventDefault();
  if (button.ariaBusy === "true") return;
  trouble.replaceChildren();
  button.ariaBusy = true;
  try {
    await actions[button.dataset.do](button);
  } catch (error) {
    if (panel.open) alert(error.message);
    else complain(error);
  } finally {
    button.ariaBusy = null;
  }
});

text.addEventListener("keydown", (event) => {
  if (event.isComposing || event.keyCode === 229) return; // Safari ends the composition before its Enter arrives
  const options = completions.hidden ? [] : [...completions.children].filter((each) => !each.hidden);
  const at = options.findIndex((each) => each.hasAttribute("aria-current"));
  const step = { ArrowDown: 1, ArrowUp: at < 0 ? 0 : -1 }[event.key];
  if (options.length && step !== undefined) {
    const next = options.at((at + step) % options.length);
    options[at]?.removeAttribute("aria-current");
    next.setAttribute("aria-current", "true");
    next.scrollIntoView({ block: "nearest" });
  } else if (options.length && event.key === "Escape") completions.hidden = true;
  else if (options.length && !event.shiftKey && (event.key === "Tab" || (event.key === "Enter" && at >= 0))) actions.fill(options[Math.max(at, 0)]);
  else if (event.key === "Enter" && !event.shiftKey) $("[data-do=send]").click();
  else return;
  event.preventDefault();
});
text.addEventListener("input", typed);
text.addEventListener("paste", (event) => event.clipboardData.types.includes("text/plain") || attach(event.clipboardData.files));
$("#picker").addEventListener("change", ({ target }) => (attach(target.files), (target.value = "")));
$("#room").addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
$("#room").addEventListener("drop", (event) => event.dataTransfer.files.length && (event.preventDefault(), attach(event.dataTransfer.files)));
log.addEventListener("load", ({ target }) => { // a picture takes its room only now
  if (scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80 + target.height) scroller.scrollTop = scroller.scrollHeight;
}, true);
setInterval(() => made() && !document.hidden && refresh(), IDLE_REFRESH_MS);

document.querySelectorAll("#about > *, #threads > *, #log > *, #live > *").forEach(remember);
$("[data-do=dictate]").hidden = !Recognition;
text.value ||= localStorage.getItem(draftKey()) ?? "";
scroller.scrollTop = scroller.scrollHeight;
follow();
