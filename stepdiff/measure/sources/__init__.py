"""Turns a version's name into code on disk: releases, git, pins and patches."""
