apiVersion: v2
name: scheduler-plugins
version: 0.0.1
description: A stand-in that makes the objects which doctor looks for.
