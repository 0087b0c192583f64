apiVersion: v2
name: node-feature-discovery
version: 0.0.1
description: A stand-in that makes the objects which doctor looks for.
