// Streams one turn through the AI SDK's Codex provider.
// Arguments: the folder of the packages, the provider's way (app-server or exec), Codex's command, the prompt.
const [modules, way, codexPath, prompt] = process.argv.slice(2);
const { streamText } = await import(`${modules}/ai/dist/index.js`);
const { createCodexAppServer, createCodexExec } = await import(`${modules}/ai-sdk-provider-codex-cli/dist/index.js`);

const create = way === "exec" ? createCodexExec : createCodexAppServer;
const provider = create({ defaultSettings: { codexPath } });
const result = streamText({ model: provider("scripted"), prompt });
const seen = {
  text: await result.text,
  finishReason: await result.finishReason,
  results: (await result.toolResults).map((each) => each.output),
  tokens: (await result.usage).totalTokens,
};
await provider.close?.();
console.log(JSON.stringify(seen));
