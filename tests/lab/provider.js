// npm's oidc-provider, with its own login pages. Usage: node provider.js SETTINGS.json

const fs = require("fs");
const https = require("https");

const read = (file) => JSON.parse(fs.readFileSync(file));
const settings = read(process.argv[2]);

function claimsOf(sub, use) {
  const claims = read(settings.accounts)[sub];
  if (claims.fails_at === use) throw new Error("as the test has asked");
  return { ...claims, sub };
}

import(settings.library).then(({ default: Provider }) => {
  const provider = new Provider(settings.issuer, {
    clients: settings.clients,
    jwks: { keys: [settings.key] },
    cookies: { keys: ["lab"] },
    claims: { email: ["email", "email_verified"], profile: ["preferred_username"], groups: ["groups"] },
    conformIdTokenClaims: !settings.fills_id_token,
    pkce: { required: () => true },
    findAccount: (_, sub) => ({ accountId: sub, claims: (use) => claimsOf(sub, use) }),
    features: {
      deviceFlow: { enabled: true },
      clientCredentials: { enabled: true },
      resourceIndicators: { getResourceServerInfo: (_, audience) => ({ audience, scope: "", accessTokenFormat: "jwt" }) },
    },
  });
  provider.use(async (context, next) => {
    await next();
    if (context.type === "text/html" && typeof context.body === "string") {
      context.body = context.body.replace(/@import url\(.*?\);/g, ""); // Its pages ask for a font from the internet.
    }
  });
  const tls = { cert: fs.readFileSync(settings.tls[0]), key: fs.readFileSync(settings.tls[1]) };
  https.createServer(tls, provider.callback()).listen(settings.port, settings.address);
});
