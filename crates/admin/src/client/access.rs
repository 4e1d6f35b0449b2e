//! The calls about ACLs.

use kurier_cluster::Error;

use super::Client;
use crate::acls::{self, Acl, AclFilter};
use crate::pending::Pending;

impl Client {
    /// The rules that the filter chooses, in order.
    pub fn list_acls(&self, filter: AclFilter) -> Pending<Vec<Acl>> {
        self.call(|requester| acls::list(requester, filter))
    }

    /// Creates rules, and gives a result for each in the same order. One that exists is no error.
    pub fn create_acls(
        &self,
        rules: impl IntoIterator<Item = Acl>,
    ) -> Pending<Vec<Result<(), Error>>> {
        let rules = rules.into_iter().collect();
        self.call(|requester| acls::create(requester, rules))
    }

    /// Deletes exactly these rules, and says for each whether it existed. To delete by a filter, list
    /// the rules first.
    pub fn delete_acls(
        &self,
        rules: impl IntoIterator<Item = Acl>,
    ) -> Pending<Vec<Result<bool, Error>>> {
        let rules = rules.into_iter().collect();
        self.call(|requester| acls::delete(requester, rules))
    }
}
