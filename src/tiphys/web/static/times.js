// Shows each <time> as a distance from now, with the local time as its title.
const UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];

function show() {
  for (const time of document.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    if (Number.isNaN(moment.getTime())) continue;
    const ahead = (moment - Date.now()) / 1000;
    const [size, unit] = UNITS.find(([size]) => Math.abs(ahead) >= 2 * size) ?? [];
    const span = `${Math.round(Math.abs(ahead) / size)} ${unit}`;
    const text = !size ? "just now" : ahead > 0 ? `in ${span}` : `${span} ago`;
    if (time.textContent !== text) time.textContent = text;
    if (time.dataset.titled !== time.dateTime) time.title = moment.toLocaleString();
    time.dataset.titled = time.dateTime;
  }
}

document.addEventListener("shown", show);
setInterval(show, 1000);
