"""The fake Linear API: `gateway` handles requests, `resolvers` read the `store`, and `mutations` mutate it."""
