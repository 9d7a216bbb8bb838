// A server as many are: on Node and the 1.x SDK, with state in memory and no annotations.
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StdioServerTransport } = require("@modelcontextprotocol/sdk/server/stdio.js");

const server = new McpServer({ name: "counter", version: "1" });
let count = 0;
server.registerTool("add", { description: "Adds one to the count." }, () => ({
  content: [{ type: "text", text: String(++count) }],
}));
server.connect(new StdioServerTransport());
