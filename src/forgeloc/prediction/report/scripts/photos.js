// The files of the report, most suspicious first: the data of each <article>, and its URL.

export const photos = [...document.querySelectorAll("article")].map((article) => ({
  article,
  ...JSON.parse(article.querySelector("script").textContent),
}));

export function findPhoto(hash) {
  const name = new URLSearchParams(hash.slice(1)).get("photo");
  return photos.find((photo) => photo.name === name);
}
